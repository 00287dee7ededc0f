// The state of a rank's DistributedDataParallel wrappers.
#pragma once

#include <string>
#include <vector>
#include "attach/python/interpreter.h"
#include "attach/torch/native_objects.h"

namespace whyhang::attach {

struct DdpBucket {
  std::vector<std::uint64_t> parameters;
  std::uint64_t elements = 0;

  bool operator==(const DdpBucket&) const = default;
};

// DDP counts neither the forward passes under no_sync nor their backward passes, except the first of each run.
struct DdpModel {
  Address wrapper = 0;
  Address group = 0;  // in C++
  std::string name;
  std::vector<std::string> parameters;
  std::vector<DdpBucket> buckets;
  std::vector<std::uint64_t> ready;
  std::uint64_t launched_buckets = 0;
  std::uint32_t forwards = 0;
  std::uint32_t backwards = 0;
  bool expects_gradients = false;
  bool has_gradients = false;  // since the last reduction, under no_sync or not
  bool has_begun_reduction = false;
  bool finds_unused_parameters = false;
  bool has_static_graph = false;

  bool operator==(const DdpModel&) const = default;
};

// Those that the variables of these stacks lead to.
std::vector<Address> find_ddp_wrappers(Interpreter& python, const std::vector<const PythonFrames*>& stacks);
// Throws UnexpectedLayout.
DdpModel read_ddp_model(Objects& objects, NativeObjects& native, Address wrapper);

}  // namespace whyhang::attach
