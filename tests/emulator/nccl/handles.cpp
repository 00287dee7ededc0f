#include "nccl/handles.h"

#include <map>
#include <mutex>
#include <utility>

// A heap address, as in NCCL. It is never freed.
struct ncclComm {};

namespace emulator::nccl {
namespace {

struct Handles {
  std::mutex mutex;
  std::map<ncclComm_t, std::shared_ptr<Communicator>> all;
};

Handles& handles() {
  static auto* const table = new Handles;
  return *table;
}

}  // namespace

ncclComm_t open_handle(std::shared_ptr<Communicator> communicator) {
  std::lock_guard lock(handles().mutex);
  return handles().all.emplace(new ncclComm, std::move(communicator)).first->first;
}

void close_handle(ncclComm_t handle) {
  std::lock_guard lock(handles().mutex);
  handles().all.at(handle) = nullptr;
}

std::shared_ptr<Communicator> communicator_of(ncclComm_t handle) {
  std::lock_guard lock(handles().mutex);
  const auto found = handles().all.find(handle);
  return found == handles().all.end() ? nullptr : found->second;
}

}  // namespace emulator::nccl
