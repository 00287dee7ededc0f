// The readiness of every bucket of DDP, and unit of FSDP2, on every rank, in the latest step of each.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "analyzer/model/job.h"

namespace whyhang {

struct BucketState {
  std::vector<std::string> parameters;
  std::vector<std::string> not_ready;
  bool launched = false;

  bool operator==(const BucketState&) const = default;
};

// Replicas in the same state share one.
struct ReplicaBuckets {
  Ranks ranks;
  std::uint32_t step = 0;
  std::string state;
  std::vector<BucketState> buckets;
  std::vector<std::string> outputs_in_loss;  // at the latest step that was reviewed
  std::vector<std::string> outputs_left_out;
};

struct ModelBuckets {
  std::string name;
  bool find_unused_parameters = false;
  bool static_graph = false;
  std::uint32_t no_sync_steps = 0;
  std::vector<ReplicaBuckets> replicas;
  std::string wrapper;  // "DDP", "FSDP2"
};

std::vector<ModelBuckets> list_buckets(std::span<const Job> jobs);

}  // namespace whyhang
