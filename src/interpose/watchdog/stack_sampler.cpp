// Looks at a process once it has stopped making calls, ever more rarely. At first only the threads that communicate are
// sampled. If it stays quiet, so are its other Python threads and its children, and its activity is measured.
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "inspect/activity.h"
#include "interpose/calls/threads.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/procfs.h"
#include "interpose/python/other_threads.h"
#include "interpose/recorder/recorder.h"
#include "interpose/watchdog/stack_sample.h"
#include "interpose/watchdog/watchdog.h"

namespace whyhang::interpose {
namespace {

constexpr std::uint64_t kFirstSampleNs = 500'000'000;
constexpr std::uint64_t kFirstFullLookNs = 1'500'000'000;
constexpr std::uint64_t kLongestPauseNs = 20'000'000'000;

using inspect::ActivityMeter;
using inspect::ThreadAtLook;
using Samples = std::deque<ThreadSample>;

struct SampledThread {
  trace::StackEntry* entry;
  std::uint64_t looked_ns;
  std::uint64_t processor_ns;
  std::uint64_t line;
};

struct Sampler {
  std::uint64_t records_begun;
  std::uint64_t quiet_since_ns;
  std::uint64_t resumed_ns;
  std::uint64_t due_ns;
  std::uint64_t children_due_ns;
  std::array<SampledThread, trace::kPassingThreadSlot> threads;
  std::array<trace::StackEntry*, 8> other_threads;
  std::array<trace::StackEntry*, 4> children;
  ActivityMeter* meter;
  trace::ActivityEntry* activity;
};
ForkLocal<Sampler> sampler;

// As pthread_getcpuclockid makes the clock's id, but from the kernel's id of a thread that may be gone.
std::uint64_t processor_ns_of_thread(std::uint32_t thread) {
  constexpr unsigned kSchedulersClockOfAThread = 6;
  return now_ns(static_cast<clockid_t>((~thread << 3U) | kSchedulersClockOfAThread));
}

class OwnCounters : public inspect::TaskCounters {
 public:
  std::string name_of_thread(std::uint32_t thread) const override { return name_of_task(thread); }
  std::uint64_t processor_ns(std::uint32_t task, bool is_thread) const override {
    return is_thread ? processor_ns_of_thread(task) : processor_ns_of_process(task);
  }
  std::uint64_t bytes_moved(std::uint32_t task, bool is_thread) const override {
    return bytes_moved_by(is_thread ? "/proc/self/task/" + std::to_string(task) + "/io" : path_in_proc(task, "io"));
  }
  bool has_traffic(const SystemWait& wait, std::uint64_t within_ns) const override {
    return interpose::has_traffic(wait, within_ns);
  }
};

ThreadSample& add_sample(Samples& samples, std::uint32_t process, std::uint32_t thread, const char* python,
                         std::uint64_t now) {
  ThreadSample& added = samples.emplace_back(process, thread, python);
  trace::StackSample& sample = added.entry.sample;
  sample.records_begun = sampler->records_begun;
  sample.quiet_since_ns = sampler->quiet_since_ns;
  sample.taken_ns = sample.same_line_since_ns = now;
  added.entry.is_awaited_at_exit = is_awaited_at_exit(thread);
  return added;
}

void sample_known_thread(trace::Writer& writer, std::uint8_t slot, const KnownThread& thread, ThreadSample& look) {
  trace::StackSample& sample = look.entry.sample;
  const std::uint64_t now = sample.taken_ns;
  SampledThread& before = sampler->threads[slot];
  if (before.entry == nullptr) before.entry = &writer.add(trace::StackEntry{});
  const std::uint64_t processor_ns = processor_ns_of_thread(look.entry.task);
  const std::uint64_t busy_ns = processor_ns - std::min(std::exchange(before.processor_ns, processor_ns), processor_ns);
  sample.busy_permille = busy_ns * 1000 / std::max<std::uint64_t>(now - std::exchange(before.looked_ns, now), 1);
  const bool has_moved = std::exchange(before.line, look.line()) != look.line() ||
                         before.entry->sample.records_begun != sample.records_begun;
  if (!has_moved && look.has_python_frames()) sample.same_line_since_ns = before.entry->sample.same_line_since_ns;
  if (std::string key = awaited_store_key(thread); !key.empty()) {
    look.wait.resource = trace::Resource::store_key;
    look.wait.name = std::move(key);
  }
  look.entry.owner = trace::StackOwner::communicating_thread;
  look.entry.thread = slot;
  if (now - sampler->quiet_since_ns >= kFirstFullLookNs) find_other_end(look.wait);
  if (trace::load(writer.header().wants_native_stacks) != 0) look.add_native_frames();
  look.write_to(*before.entry);
}

// Of equal stacks one is enough. Those nearest to the user's code say most.
void write_most_telling(trace::Writer& writer, Samples& samples, std::span<trace::StackEntry*> places) {
  std::vector<ThreadSample*> ranked;
  for (ThreadSample& sample : samples) ranked.push_back(&sample);
  std::ranges::stable_sort(ranked, {}, [](const ThreadSample* sample) {
    return std::pair(sample->entry.is_awaited_at_exit == 0, sample->user_depth());
  });
  std::set<std::uint64_t> written;
  for (ThreadSample* sample : ranked) {
    if (!sample->has_python_frames() || written.size() == places.size() || !written.insert(sample->place()).second)
      continue;
    trace::StackEntry*& place = places[written.size() - 1];
    if (place == nullptr) place = &writer.add(trace::StackEntry{});
    sample->entry.sample.busy_permille = sampler->meter->is_busy(sample->entry.task) ? trace::kBusyPermille : 0;
    sample->write_to(*place);
  }
  for (trace::StackEntry* unused : places.subspan(written.size())) {
    if (unused != nullptr) trace::store(unused->checksum, 0);
  }
}

void sample_children(trace::Writer& writer, std::span<const std::uint32_t> descendants, std::uint64_t now) {
  constexpr std::size_t kMaxChildren = 64;
  sampler->children_due_ns = now + std::min(now - sampler->quiet_since_ns, 3 * kLongestPauseNs);
  Samples samples;
  for (const std::uint32_t child : descendants.first(std::min(descendants.size(), kMaxChildren))) {
    const ScopedPageCache of_child(child);
    add_sample(samples, child, child, list_python_threads(child)[child], now);
  }
  write_most_telling(writer, samples, sampler->children);
}

void look_at_the_rest(trace::Writer& writer, const Samples& known, std::uint64_t now) {
  constexpr std::size_t kMaxThreads = 256;
  const auto own = static_cast<std::uint32_t>(getpid());
  std::map<std::uint32_t, const char*> threads = list_python_threads(own);
  threads.try_emplace(own);
  for (const KnownThread& thread : known_threads()) {
    if (const trace::ThreadEntry* entry = trace::load(thread.entry)) threads.erase(trace::load(entry->id));
  }
  Samples others;
  for (const auto& [id, python] : threads) {
    if (others.size() < kMaxThreads) add_sample(others, own, id, python, now);
  }

  std::vector<ThreadAtLook> watched;
  for (const ThreadSample& sample : known) watched.push_back({sample.entry.task, sample.place(), sample.wait});
  for (const ThreadSample& sample : others) {
    if (sample.runs_users_code() || sample.entry.task == own || sample.entry.is_awaited_at_exit != 0)
      watched.push_back({sample.entry.task, sample.place(), sample.wait});
  }
  const std::vector<std::uint32_t> descendants = list_descendants();
  if (sampler->meter == nullptr) sampler->meter = new ActivityMeter;
  sampler->meter->look(watched, {own, list_own_threads(), descendants, OwnCounters()}, now);
  write_most_telling(writer, others, sampler->other_threads);
  const auto is_blocked = [](const ThreadSample& sample) {
    return sample.entry.sample.busy_permille < trace::kBusyPermille;
  };
  if (now >= sampler->children_due_ns && std::ranges::all_of(known, is_blocked))
    sample_children(writer, descendants, now);

  if (sampler->activity == nullptr) sampler->activity = &writer.add(trace::ActivityEntry{});
  trace::store(sampler->activity->still_ns, sampler->meter->still_ns());
  trace::store(sampler->activity->idle_ns, sampler->meter->idle_ns());
  trace::store(sampler->activity->stage, trace::load(writer.header().state) == trace::ProcessState::exited
                                             ? trace::ExitStage::of_process
                                         : is_python_exiting() ? trace::ExitStage::of_python
                                                               : trace::ExitStage::none);
  trace::store(sampler->activity->records_begun, sampler->records_begun);
  watch_for_idleness(writer.header(), sampler->meter->idle_ns());
}

// A hook sees only whether other Python threads exist, and nearly every real job has some.
void look_for_other_callers(trace::ThreadEntry& waiter) {
  if (trace::load(waiter.only_python_thread) != 0) return;
  std::map<std::uint32_t, const char*> threads = list_python_threads(getpid());
  const auto is_idle = [](const auto& thread) {
    return ThreadSample(getpid(), thread.first, thread.second).is_known_to_be_idle();
  };
  if (threads.erase(trace::load(waiter.id)) != 0 && std::ranges::all_of(threads, is_idle))
    trace::store(waiter.only_python_thread, 1);
}

void forget_activity() {
  delete std::exchange(sampler->meter, nullptr);
  sampler->children_due_ns = 0;
  if (sampler->activity == nullptr) return;
  trace::store(sampler->activity->still_ns, 0);
  trace::store(sampler->activity->idle_ns, 0);
}

}  // namespace

void sample_stacks_if_due(trace::Writer& writer, std::uint64_t now) {
  trace::Header& header = writer.header();
  const std::uint64_t records = trace::load(header.records_begun);
  if (std::exchange(sampler->resumed_ns, trace::load(header.resumed_ns)) != header.resumed_ns) forget_activity();
  if (std::exchange(sampler->records_begun, records) != records || sampler->quiet_since_ns == 0) {
    sampler->quiet_since_ns = now;
    sampler->due_ns = now + kFirstSampleNs;
    forget_activity();
  }
  const bool is_asked = trace::load(header.wants_native_stacks) != 0;
  if (now < sampler->due_ns && !is_asked) return;
  const std::uint64_t quiet_ns = now - sampler->quiet_since_ns;
  sampler->due_ns = now + std::clamp(quiet_ns / 4, kFirstSampleNs, kLongestPauseNs);
  if (is_asked) sampler->due_ns = now + kLongestPauseNs;  // the next sample would replace the answer

  Samples known;
  bool is_in_a_call = false;
  for (const KnownThread& thread : known_threads()) {
    trace::ThreadEntry* entry = trace::load(thread.entry);
    if (entry == nullptr) continue;
    const std::uint32_t id = trace::load(entry->id);
    const bool waits = trace::load(entry->wait.kind) != trace::WaitKind::none;
    is_in_a_call = is_in_a_call || waits;
    if (id != 0 && waits) look_for_other_callers(*entry);
    if (id == 0 || waits) {
      sampler->threads[entry->slot].line = 0;
    } else {
      sample_known_thread(writer, entry->slot, thread, add_sample(known, getpid(), id, thread.python, now));
    }
  }
  if (is_asked) {
    trace::store(header.wants_native_stacks, 0);
  } else if (is_in_a_call && known.empty()) {
    forget_activity();
  } else if (quiet_ns >= kFirstFullLookNs) {
    look_at_the_rest(writer, known, now);
  }
}

}  // namespace whyhang::interpose
