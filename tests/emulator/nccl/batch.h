#pragma once

#include <nccl.h>

#include <memory>
#include <utility>
#include <vector>

#include "nccl/operation.h"

namespace emulator::nccl {

// A group's operations on one communicator. They become one kernel.
class Batch {
 public:
  explicit Batch(std::shared_ptr<Communicator> communicator) : communicator_(std::move(communicator)) {}

  ncclResult_t add(cudaStream_t handle, const Operation& operation);

  // The first collective waits on the host for all ranks, and the first message to or from a peer for that peer.
  ncclResult_t connect_collectives() const;
  Communicator::Peers new_peers() const;
  ncclResult_t connect_peers() const;

  // The kernel goes on the first stream. It waits for the others, and they wait for it.
  ncclResult_t launch() const;

 private:
  std::shared_ptr<Communicator> communicator_;
  std::vector<Stream*> streams_;
  cudaStream_t first_handle_ = nullptr;
  std::vector<Operation> operations_;
};

}  // namespace emulator::nccl
