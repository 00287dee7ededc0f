// Any real job has threads and children that log, monitor and keep connections alive, so all of them together must pass
// a threshold to count as work. For the user's own threads the least sign is enough, if polling cannot give it: a line
// not seen before, data from a descriptor that they wait on, or the end of a wait that has no timeout.
#include "inspect/activity.h"

#include <algorithm>
#include <utility>

namespace whyhang::inspect {
namespace {

constexpr std::uint64_t kBytesPerSecondOfWork = 16 << 10;
constexpr std::uint64_t kBytesPerSecondOfALog = 1 << 10;

std::uint64_t bytes_within(std::uint64_t duration_ns, std::uint64_t per_second) {
  return duration_ns / 1000 * per_second / 1'000'000;
}

bool is_work(std::uint64_t processor_ns, std::uint64_t duration_ns) {
  return processor_ns >= duration_ns / 1000 * trace::kBusyPermille;
}

}  // namespace

bool ActivityMeter::is_busy(std::uint32_t task) const {
  const auto found = tasks_.find(task);
  return found != tasks_.end() && is_work(found->second.recent_ns, interval_ns_);
}

// A store's server only answers its peers' polling.
ActivityMeter::Task ActivityMeter::measure(const Tasks& tasks, std::uint32_t id, bool is_thread) const {
  const auto known = tasks_.find(id);
  const Task before = known != tasks_.end() ? known->second : Task{};
  Task task = before;
  if (known == tasks_.end() && is_thread && id != tasks.process) {
    const std::string name = tasks.counters.name_of_thread(id);
    task.is_ignored = name.starts_with("whyhang") || name.starts_with("pt_tcpstore");
  }
  if (task.is_ignored) return task;
  task.processor_ns = tasks.counters.processor_ns(id, is_thread);
  if (!is_thread || task.processor_ns != before.processor_ns) task.bytes = tasks.counters.bytes_moved(id, is_thread);
  task.recent_ns = task.processor_ns - std::min(before.processor_ns, task.processor_ns);
  task.recent_bytes = task.bytes - std::min(before.bytes, task.bytes);
  return task;
}

// A look may happen to catch a polling thread between its sleeps, but hardly twice in a row.
bool ActivityMeter::is_getting_on(const ThreadAtLook& thread, Task& task, const TaskCounters& counters) {
  constexpr std::size_t kMaxPlaces = 4096;
  const Blocking blocking = thread.wait.blocking;
  const bool is_as_before = std::exchange(task.blocking, blocking) == blocking;
  if (places_.size() == kMaxPlaces) places_.clear();
  if (blocking != Blocking::none && places_.insert(thread.place).second) return true;
  if (task.recent_ns == 0 || thread.wait.resource == trace::Resource::store_key) return false;
  if (task.recent_bytes > bytes_within(interval_ns_, kBytesPerSecondOfALog)) return true;
  if (blocking == Blocking::on_descriptors)
    return task.recent_bytes > 0 || counters.has_traffic(thread.wait, interval_ns_);
  return is_as_before && blocking != Blocking::for_a_time;
}

void ActivityMeter::look(std::span<const ThreadAtLook> threads, const Tasks& tasks, std::uint64_t now) {
  std::map<std::uint32_t, Task> measured;
  for (const std::uint32_t id : tasks.threads) measured[id] = measure(tasks, id, true);
  for (const std::uint32_t id : tasks.descendants) measured[id] = measure(tasks, id, false);
  bool has_worked = tasks_.empty();
  tasks_ = std::move(measured);
  interval_ns_ = now - std::exchange(looked_ns_, now);

  std::uint64_t processor_ns = 0;
  std::uint64_t bytes = 0;
  for (const auto& [id, task] : tasks_) {
    processor_ns += task.recent_ns;
    bytes += task.recent_bytes;
  }
  has_worked =
      has_worked || is_work(processor_ns, interval_ns_) || bytes > bytes_within(interval_ns_, kBytesPerSecondOfWork);
  bool has_written =
      std::ranges::any_of(tasks.descendants, [&](std::uint32_t id) { return tasks_[id].recent_bytes > 0; });
  for (const ThreadAtLook& thread : threads) {
    has_worked = is_getting_on(thread, tasks_[thread.id], tasks.counters) || has_worked;
    has_written = has_written || tasks_[thread.id].recent_bytes > 0;
  }
  if (has_worked) idle_since_ns_ = now;
  if (has_worked || has_written) still_since_ns_ = now;
}

}  // namespace whyhang::inspect
