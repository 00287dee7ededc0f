#pragma once

#include <nccl.h>

#include <span>

#include "nccl/communicator.h"
#include "nccl/faults.h"

namespace emulator::nccl {

enum class Kind {
  kAllReduce,
  kReduce,
  kReduceScatter,
  kBroadcast,
  kAllGather,
  kAllToAll,
  kGather,
  kScatter,
  kSend,
  kReceive
};

// The arguments of one call that communicates.
struct Operation {
  Kind kind;
  const void* input;
  void* output;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction = ncclSum;
  int root_or_peer = 0;
  std::optional<Premultiplier> premultiplier;  // Takes the place of a user's reduction, which becomes ncclNumOps.

  bool is_point_to_point() const { return kind == Kind::kSend || kind == Kind::kReceive; }
};

// Runs a group's operations on a stream's thread: its collectives in order, then all sends and receives together.
void run(Communicator& communicator, std::span<const Operation> operations, const Faults& faults);

}  // namespace emulator::nccl
