#include "nccl/group.h"

#include <future>
#include <map>
#include <utility>
#include <vector>

#include "core/host_wait.h"

namespace emulator::nccl {
namespace {

struct Launch {
  std::shared_ptr<Communicator> communicator;
  std::vector<Stream*> streams;
  std::vector<Operation> operations;
};

struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::vector<std::function<ncclResult_t()>> tasks;
  // By key and rank: like NCCL, every rank launches a group's communicators in the same order.
  std::map<std::pair<uint64_t, int>, Launch> launches;
};

thread_local Group group;

ncclResult_t run_tasks(const std::vector<std::function<ncclResult_t()>>& tasks) {
  if (tasks.empty()) return ncclSuccess;
  if (tasks.size() == 1) return tasks.front()();
  HostWait waiting;
  std::vector<std::future<ncclResult_t>> running;
  running.reserve(tasks.size());
  for (const auto& task : tasks) running.push_back(std::async(std::launch::async, task));
  ncclResult_t result = ncclSuccess;
  for (auto& task : running) {
    if (const ncclResult_t outcome = task.get(); outcome != ncclSuccess) result = outcome;
  }
  return result;
}

}  // namespace

void start_group() { ++group.depth; }

ncclResult_t end_group() {
  if (group.depth == 0) return ncclInvalidUsage;
  if (--group.depth > 0) return ncclSuccess;
  const Group ended = std::exchange(group, {});
  if (ended.error != ncclSuccess) return ended.error;
  if (const ncclResult_t result = run_tasks(ended.tasks); result != ncclSuccess) return result;
  for (const auto& entry : ended.launches) {
    const Launch& launch = entry.second;
    launch.communicator->launch(launch.streams, [launch] { run(*launch.communicator, launch.operations); });
  }
  return ncclSuccess;
}

ncclResult_t add_to_group(const std::shared_ptr<Communicator>& communicator, Stream& stream,
                          const Operation& operation) {
  start_group();
  Launch& launch = group.launches[{communicator->key(), communicator->rank()}];
  launch.communicator = communicator;
  launch.streams.push_back(&stream);
  launch.operations.push_back(operation);
  return end_group();
}

ncclResult_t add_to_group(std::function<ncclResult_t()> task) {
  start_group();
  group.tasks.push_back(std::move(task));
  return end_group();
}

ncclResult_t fail_group(ncclResult_t error) {
  if (group.depth > 0) group.error = error;
  return error;
}

}  // namespace emulator::nccl
