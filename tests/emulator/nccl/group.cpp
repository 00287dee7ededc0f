#include "nccl/group.h"

#include <pthread.h>

#include <algorithm>
#include <future>
#include <map>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "core/host_wait.h"
#include "core/switches.h"
#include "nccl/batch.h"

namespace emulator::nccl {
namespace {

// Lets a caller that does not wait for a non-blocking call get ahead of it nearly every time.
constexpr std::chrono::milliseconds kBackgroundDelay{5};

struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::set<std::shared_ptr<Communicator>> communicators;
  std::vector<Task> tasks;
  // By key and rank: like NCCL, every rank launches a group's communicators in the same order.
  std::map<std::pair<uint64_t, int>, Batch> batches;
};

thread_local Group group;

ncclResult_t run_tasks(const std::vector<Task>& tasks) {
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

ncclResult_t carry_out(const Group& ended, bool connect) {
  if (const ncclResult_t error = run_tasks(ended.tasks)) return error;
  std::vector<Task> connections;
  for (const auto& [key, batch] : ended.batches) {
    if (connect) connections.emplace_back([&ready = batch] { return ready.connect_collectives(); });
    if (!batch.new_peers().empty()) connections.emplace_back([&ready = batch] { return ready.connect_peers(); });
  }
  if (const ncclResult_t error = run_tasks(connections)) return error;
  for (const auto& entry : ended.batches) {
    if (const ncclResult_t error = entry.second.launch()) return error;
  }
  return ncclSuccess;
}

ncclResult_t carry_out_in_background(Group ended, bool connect) {
  for (const auto& communicator : ended.communicators) communicator->job_result = ncclInProgress;
  std::thread([job = std::move(ended), connect] {
    pthread_setname_np(pthread_self(), "emulated_nccl");
    std::this_thread::sleep_for(kBackgroundDelay);
    const ncclResult_t result = carry_out(job, connect);
    for (const auto& communicator : job.communicators) communicator->job_result = result;
  }).detach();
  return ncclInProgress;
}

}  // namespace

void start_group() { ++group.depth; }
bool in_group() { return group.depth > 0; }

ncclResult_t end_group() {
  if (group.depth == 0) return ncclInvalidUsage;
  if (--group.depth > 0) return ncclSuccess;
  Group ended = std::exchange(group, {});
  if (ended.error != ncclSuccess) return ended.error;
  const bool connect = switches::kConnectingBlocks.is_on();
  if (std::ranges::all_of(ended.communicators, &Communicator::is_blocking)) return carry_out(ended, connect);
  if (std::ranges::any_of(ended.communicators, &Communicator::is_blocking)) return ncclInvalidArgument;
  return carry_out_in_background(std::move(ended), connect);
}

ncclResult_t discard_group() {
  if (group.depth == 1) group = {.depth = 1, .error = group.error};
  return end_group();
}

ncclResult_t add_to_group(const std::shared_ptr<Communicator>& communicator, cudaStream_t stream,
                          const Operation& operation) {
  start_group();
  group.communicators.insert(communicator);
  Batch& batch = group.batches.try_emplace({communicator->key(), communicator->rank()}, communicator).first->second;
  const ncclResult_t error = batch.add(stream, operation);
  if (error) fail_group(error);
  const ncclResult_t result = end_group();
  return error ? error : result;
}

ncclResult_t add_to_group(const std::shared_ptr<Communicator>& communicator, Task task) {
  start_group();
  group.communicators.insert(communicator);
  group.tasks.push_back(std::move(task));
  return end_group();
}

ncclResult_t fail_group(ncclResult_t error) {
  if (group.depth > 0) group.error = error;
  return error;
}

}  // namespace emulator::nccl
