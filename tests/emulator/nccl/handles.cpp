#include "nccl/handles.h"

#include <cstdio>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

// A heap address, as in NCCL.
struct ncclComm {};

namespace emulator::nccl {
namespace {

struct Handles {
  std::mutex mutex;
  std::map<ncclComm_t, std::shared_ptr<Communicator>> all;
  std::vector<ncclComm_t> closed;
};

Handles& handles() {
  static auto* const table = new Handles;
  return *table;
}

// Through the public symbol, as in NCCL, so a preloaded library sees a poll that the application did not make.
ncclResult_t poll(ncclComm_t handle) {
  ncclResult_t state = ncclInvalidArgument;
  ncclCommGetAsyncError(handle, &state);
  return state;
}

}  // namespace

ncclComm_t open_handle(std::shared_ptr<Communicator> communicator) {
  std::lock_guard lock(handles().mutex);
  if (handles().closed.empty()) handles().closed.push_back(new ncclComm);
  ncclComm_t handle = handles().closed.back();
  handles().closed.pop_back();
  handles().all[handle] = std::move(communicator);
  return handle;
}

void close_handle(ncclComm_t handle) {
  std::lock_guard lock(handles().mutex);
  if (std::exchange(handles().all.at(handle), nullptr)) handles().closed.push_back(handle);
}

std::shared_ptr<Communicator> communicator_of(ncclComm_t handle) {
  std::lock_guard lock(handles().mutex);
  const auto found = handles().all.find(handle);
  if (found == handles().all.end()) return nullptr;
  if (!found->second) std::fprintf(stderr, "emulator: a communicator was used after it was destroyed\n");
  return found->second;
}

ncclResult_t find_ready(ncclComm_t handle, std::shared_ptr<Communicator>& communicator) {
  communicator = communicator_of(handle);
  if (!communicator) return ncclInvalidArgument;
  const ncclResult_t state = poll(handle);
  if (state != ncclInProgress) return state;
  std::fprintf(stderr, "emulator: a communicator was used while a call on it was in progress\n");
  return ncclInvalidArgument;
}

ncclResult_t conclude(ncclComm_t handle, Communicator& communicator, ncclResult_t result) {
  if (communicator.is_blocking()) return result;
  if (result != ncclSuccess && result != ncclInProgress) communicator.job_result = result;
  poll(handle);
  return result;  // Even if the job has ended by now, so that runs repeat.
}

}  // namespace emulator::nccl
