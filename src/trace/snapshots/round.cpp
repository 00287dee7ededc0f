#include "trace/snapshots/round.h"

#include <charconv>
#include <ctime>
#include <string>

#include "trace/snapshots/counters.h"
#include "trace/snapshots/host_file_writer.h"
#include "trace/snapshots/pauses.h"
#include "trace/snapshots/requests.h"

namespace whyhang::trace {
namespace {

constexpr std::uint64_t kSecondNs = 1'000'000'000;
constexpr std::uint64_t kMinuteNs = 60 * kSecondNs;
constexpr std::uint64_t kSilenceOfStoppedProcessNs = 2 * kSecondNs;
constexpr std::uint64_t kFastestBeatNs = kSecondNs / 2;
constexpr std::uint64_t kRanksOfTheFastestBeat = 4096;
constexpr std::uint64_t kPauseBetweenRequestsNs = 5 * kSecondNs;
constexpr std::uint64_t kPauseAfterFailureNs = 2 * kSecondNs;
constexpr std::size_t kMaxEndedProcessesOfAFile = 256;

// What the rounds remember of a trace. It lies in the live file, in the spare part of the header's page.
struct CopyState {
  std::uint64_t file;  // a hash of the name of the host file that has its snapshot
  std::uint64_t records_seen;
  std::uint64_t progress_ns;
  UsualPauses pauses;
  std::uint64_t asked_after_ns;  // of its present stall
  std::uint64_t copied_ns;
  std::uint64_t copied_records;
  std::uint64_t copied_fingerprint;
  std::uint64_t copied_structure;
  std::uint64_t structure;
  std::uint64_t structure_ns;  // when that was worked out
  std::uint32_t tables_seen;
  std::uint16_t structure_copies;
  std::uint16_t slot;
  CountedUpTo counted;
  Condition told;
  bool is_waiting;
  bool is_saved;      // for good
  bool is_abandoned;  // it had ended when its host file was deleted
};
// A process that is alone has a second one, since the others may still be copying it.
static_assert(sizeof(Header) + (2 * sizeof(CopyState)) <= kHeaderBytes);

struct Process {
  const char* name;
  std::uint32_t pid;
  std::uint64_t started_unix_time_ns;
  std::uint64_t heartbeat_ns;
  std::uint64_t quiet_ns;
  CopyState copy;
  Condition condition;
  bool has_ended;
  bool has_failed;
  bool is_stalled;
  bool is_due;

  bool is_saved() const { return copy.is_saved; }
};

bool is_beating(const Header& header, std::uint64_t now) {
  return now < header.heartbeat_ns + kSilenceOfStoppedProcessNs;
}

bool is_name_of_a_trace(std::string_view name) { return name.ends_with(kExtension); }

LiveTrace open_trace(const Descriptor& folder, const char* name, const OwnTrace& own) {
  if (std::string_view(name) == own.name) return LiveTrace(own.mapping);
  return LiveTrace(Descriptor::open_at(folder.get(), name, O_RDWR | O_NOFOLLOW | O_NONBLOCK));
}

class Round final : TraceSources {
 public:
  Round(HostState& state, Descriptor folder, std::string_view trace_folder, const OwnTrace& own, std::uint64_t now)
      : state_(state), folder_(std::move(folder)), trace_folder_(trace_folder), own_(own), now_(now) {}

  // Returns whether it is still in the folder.
  bool observe_all() {
    bool has_own = own_.mapping.empty();
    for_each_name(folder_, [&](const char* entry) {
      if (!is_name_of_a_trace(entry)) return;
      const std::span name = arena_.take<char>(std::strlen(entry) + 1);
      std::copy_n(entry, name.size(), name.data());
      has_own = has_own || std::string_view(entry) == own_.name;
      observe(name.data());
    });
    return has_own;
  }

  void observe(const char* name) {
    const LiveTrace trace = open_trace(folder_, name, own_);
    Header header;
    CopyState copy{};
    if (!trace.read(header) || !trace.read(&copy, sizeof copy, copy_state_offset())) return;
    has_leftovers_ = has_leftovers_ || copy.is_abandoned;
    if (copy.is_abandoned) return;
    if (state_.file_name[0] == '\0') name_file(header);
    if (copy.progress_ns == 0 || header.records_begun != copy.records_seen) {
      // The round before may be long ago, if it had to wait for the file server.
      if (copy.records_seen != 0)
        copy.pauses.add(state_.round_ns - std::min(state_.round_ns, copy.progress_ns) + kRoundPeriodNs, now_);
      copy.records_seen = header.records_begun;
      copy.progress_ns = now_;
      copy.asked_after_ns = 0;
    }
    // It may have exited between the two looks.
    const bool exists = trace.has_writer();
    if (!exists && !trace.read(header)) return;
    const bool has_ended = !exists || header.state != ProcessState::recording;
    Process& process = processes_.emplace_back(
        Process{.name = name,
                .pid = header.pid,
                .started_unix_time_ns = header.started_unix_time_ns,
                .heartbeat_ns = header.heartbeat_ns,
                .quiet_ns = since(copy.progress_ns),
                .copy = copy,
                .condition = {.exists = exists,
                              .beats = !has_ended && is_beating(header, now_),
                              .has_moved_on = header.records_begun != copy.copied_records},
                .has_ended = has_ended,
                .has_failed = header.state == ProcessState::exited
                                  ? header.exit_status != 0
                                  : !exists && header.state == ProcessState::recording && header.is_in_exec == 0,
                .is_stalled = !has_ended && since(copy.progress_ns) >= copy.pauses.stall_after_ns()});
    process.is_due = has_ended || !is_in_file(process) || (own_.is_wanted_now && std::string_view(name) == own_.name);
    if (!has_ended) compare_with_snapshot(process, trace, header);
    ranks_ = std::max<std::uint64_t>(ranks_, std::max(header.world_size, 1));
  }

  RoundResult finish() {
    state_.round_ns = now_;
    const bool is_written = !has_news() || write();
    const int error = errno;
    if (!is_written) state_.retry_ns = now_ + kPauseAfterFailureNs;
    for (const Process& process : processes_) {
      open_trace(folder_, process.name, own_).write(&process.copy, sizeof process.copy, copy_state_offset());
      if (process.is_saved()) unlinkat(folder_.get(), process.name, 0);
    }
    errno = error;
    return is_written ? RoundResult::done : RoundResult::failed;
  }

  bool leaves_traces() const { return has_leftovers_ || !std::ranges::all_of(processes_, &Process::is_saved); }

 private:
  LiveTrace open(std::size_t source) const override { return open_trace(folder_, processes_[source].name, own_); }

  std::size_t copy_state_offset() const { return sizeof(Header) + (folder_ ? 0 : sizeof(CopyState)); }
  std::uint64_t since(std::uint64_t time_ns) const { return now_ - std::min(now_, time_ns); }
  std::uint64_t key_of_file() const { return Hash().add(text_of(state_.file_name)).value(); }
  bool is_in_file(const Process& process) const { return process.copy.file == key_of_file(); }

  std::pmr::string path_in_trace_folder(std::string_view name) {
    std::pmr::string path(trace_folder_, arena_.resource());
    return std::move(path.append("/").append(name));
  }

  // HOST-MICROSECONDS.whyhang
  void name_file(const Header& header) {
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    std::array<char, 24> digits{'-'};
    std::to_chars(digits.begin() + 1, digits.end() - 1, (now.tv_sec * 1'000'000) + (now.tv_nsec / 1000));
    std::pmr::string name(text_of(header.host), arena_.resource());
    std::ranges::replace(name, '/', '_');
    set_text(state_.file_name, name.append(digits.data()).append(kExtension));
  }

  // Copies for a new structure, and those during one stall, come ever more rarely.
  void compare_with_snapshot(Process& process, const LiveTrace& trace, const Header& header) const {
    constexpr unsigned kMaxDoublings = 11;
    constexpr std::uint64_t kPartsOfAStall = 8;
    CopyState& copy = process.copy;
    const std::uint64_t age = since(copy.copied_ns);
    const bool is_time_to_look = since(copy.structure_ns) >= std::min(age / 2, kMinuteNs);
    if (process.is_stalled || copy.tables_seen != header.tables_used || is_time_to_look) {
      Arena arena;
      const Tables tables(trace, header, arena);
      if (!tables.is_read()) return;
      copy.structure = digest_of_structure(header, tables);
      copy.structure_ns = now_;
      copy.tables_seen = header.tables_used;
      process.condition.is_current = process.is_stalled && fingerprint_of(header, tables) == copy.copied_fingerprint;
    }
    if (process.is_stalled && !process.condition.is_current) {
      process.is_due = process.is_due || process.condition.has_moved_on ||
                       age >= std::clamp(process.quiet_ns / kPartsOfAStall, kFastestBeatNs, kMinuteNs);
    }
    if (!process.is_due && copy.structure != copy.copied_structure &&
        age >= kSecondNs << std::min<unsigned>(copy.structure_copies, kMaxDoublings)) {
      process.is_due = true;
      ++copy.structure_copies;
    }
  }

  // A stalled host beats fast, so that a reader sees its waits last. In a large job that would flood the file server.
  std::uint64_t period_ns() const {
    const bool is_of_interest = std::ranges::any_of(processes_, [](const Process& process) {
      return process.is_stalled && (process.copy.is_waiting || process.quiet_ns < kMinuteNs);
    });
    const std::uint64_t fast = kFastestBeatNs * (1 + ((ranks_ - 1) / kRanksOfTheFastestBeat));
    return is_of_interest ? std::min(fast, kHealthyBeatPeriodNs) : kHealthyBeatPeriodNs;
  }
  std::uint16_t period_ms() const { return period_ns() / 1'000'000; }

  bool is_time_to_ask(const Process& process) const {
    const std::uint64_t first =
        std::max({kPauseBetweenRequestsNs, 2 * process.copy.pauses.stall_after_ns(), period_ns()});
    return process.is_stalled && process.copy.is_waiting &&
           process.quiet_ns >= std::max(first, 2 * process.copy.asked_after_ns);
  }

  bool has_news() const {
    if (processes_.empty() && state_.live_traces == 0) return false;
    if (now_ < state_.retry_ns && !own_.is_wanted_now && !own_.mapping.empty()) return false;
    const auto is_news = [&](const Process& process) {
      return process.is_due || process.condition != process.copy.told || is_time_to_ask(process);
    };
    return std::ranges::any_of(processes_, is_news) || processes_.size() != state_.live_traces ||
           period_ms() != state_.period_ms || since(state_.beat_ns) + (kRoundPeriodNs / 2) >= period_ns();
  }

  // Returns whether all traces are wanted. A host does not ask if another has just done so.
  bool exchange_requests() {
    std::uint64_t wanted_within_ns =
        std::ranges::any_of(processes_, &Process::has_failed) ? kPauseBetweenRequestsNs : 0;
    for (Process& process : processes_) {
      if (!is_time_to_ask(process)) continue;
      process.copy.asked_after_ns = process.quiet_ns;
      wanted_within_ns = process.quiet_ns / 2;
    }
    if (wanted_within_ns == 0 && since(state_.request_read_ns) < kPauseBetweenRequestsNs) return false;
    const std::pmr::string path = path_in_trace_folder(kRequestFile);
    const std::uint64_t request = read_request(path.c_str());
    const bool is_asked = std::exchange(state_.request, request) != request && state_.request_read_ns != 0;
    state_.request_read_ns = now_;
    if (is_asked) state_.request_seen_ns = now_;
    if (wanted_within_ns != 0 && since(state_.request_seen_ns) >= wanted_within_ns) {
      state_.request = write_request(path.c_str());
      state_.request_seen_ns = now_;
    }
    return is_asked || wanted_within_ns != 0;
  }

  bool write() {
    const bool are_all_wanted = state_.owes_answer = exchange_requests() || state_.owes_answer;
    if (are_all_wanted || std::ranges::any_of(processes_, &Process::is_stalled)) state_.trouble_ns = now_;
    std::uint64_t time_ns = now_;
    for (Process& process : processes_) {
      process.is_due = process.is_due || (are_all_wanted && !process.condition.is_current);
      if (process.condition.beats) time_ns = std::min(time_ns, process.heartbeat_ns);
    }
    const std::pmr::string path = path_in_trace_folder(text_of(state_.file_name));
    HostFileWriter file(path.c_str(), arena_);
    const bool has_snapshots = std::ranges::any_of(processes_, &Process::is_due);
    const bool is_lost = file.conditions().empty() || (has_snapshots && file.processes().empty());
    errno = file.error();
    if (errno != 0) return false;
    if (is_lost) start_afresh();
    set_conditions(file.conditions());
    const auto ended = static_cast<std::size_t>(
        std::ranges::count_if(file.conditions(), [](Condition condition) { return condition.is_final; }));

    if (std::ranges::none_of(processes_, &Process::is_due)) {
      if (!file.beat(time_ns, period_ms(), count_if_due(file.conditions().size()))) return processes_.empty();
    } else if (!add_snapshots(file, time_ns)) {
      const int error = errno;
      HostFileWriter unchanged(path.c_str(), arena_);  // on a full disk the host can still show that it is alive
      set_conditions(unchanged.conditions());
      unchanged.beat(time_ns, period_ms());
      errno = error;
      return false;
    }
    for (Process& process : processes_) process.copy.told = process.condition;
    state_.owes_answer = false;
    state_.beat_ns = now_;
    state_.period_ms = period_ms();
    state_.live_traces = std::ranges::count(processes_, false, &Process::is_saved);
    if (ended >= kMaxEndedProcessesOfAFile) state_.file_name[0] = '\0';
    return true;
  }

  // Somebody has deleted the file. What had ended by then is not wanted back.
  void start_afresh() {
    for (Process& process : processes_) {
      process.copy.is_abandoned = !process.condition.exists && is_in_file(process);
      process.is_due = !process.copy.is_abandoned;
      process.copy.file = 0;
    }
  }

  // A process whose live trace has gone or is damaged must not look stopped.
  void set_conditions(std::span<Condition> conditions) const {
    for (Condition& condition : conditions) {
      if (!condition.is_final) condition = {.gave_up = true};
    }
    for (const Process& process : processes_) {
      if (is_in_file(process) && process.copy.slot < conditions.size())
        conditions[process.copy.slot] = process.condition;
    }
  }

  bool add_snapshots(HostFileWriter& file, std::uint64_t time_ns) {
    std::pmr::vector<Snapshot> snapshots(arena_.resource());
    for (const Process& process : processes_) {
      if (!process.is_due) continue;
      snapshots.push_back({static_cast<std::size_t>(&process - processes_.data()),
                           process.pid,
                           process.started_unix_time_ns,
                           {.exists = process.condition.exists && !process.has_ended,
                            .beats = process.condition.beats,
                            .is_current = process.is_stalled,
                            .is_final = process.has_ended}});
    }
    if (!file.add_snapshots(*this, snapshots, time_ns, period_ms())) return false;
    for (const Snapshot& snapshot : snapshots) {
      if (!snapshot.is_made) continue;
      Process& process = processes_[snapshot.source];
      process.condition = snapshot.condition;
      CopyState& copy = process.copy;
      copy.is_saved = process.has_ended;
      copy.file = key_of_file();
      copy.slot = snapshot.slot;
      copy.copied_ns = now_;
      copy.copied_records = snapshot.records_begun;
      copy.copied_fingerprint = snapshot.fingerprint;
      copy.copied_structure = copy.structure;
      copy.is_waiting = snapshot.is_waiting;
      if (process.is_stalled) copy.structure_copies = 0;  // it may recover in new groups
    }
    errno = EAGAIN;
    return std::ranges::all_of(snapshots, &Snapshot::is_made);
  }

  Bytes count_if_due(std::size_t slots) {
    if (since(state_.counters_ns) + kSecondNs < kMinuteNs) return Bytes(arena_.resource());
    state_.counters_ns = now_;
    Counters counters(slots, arena_);
    for (Process& process : processes_) {
      if (process.copy.slot < slots)
        counters.add(process.copy.slot, open_trace(folder_, process.name, own_), process.copy.counted);
    }
    return counters.finish(++state_.minute);
  }

  Arena arena_;
  HostState& state_;
  Descriptor folder_;
  std::string_view trace_folder_;
  const OwnTrace& own_;
  std::uint64_t now_;
  std::pmr::vector<Process> processes_{arena_.resource()};
  std::uint64_t ranks_ = 1;
  bool has_leftovers_ = false;
};

template <typename Work>
RoundResult unless_memory_runs_out(const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    errno = ENOMEM;
    return RoundResult::failed;
  }
}

}  // namespace

std::uint64_t monotonic_ns() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (now.tv_sec * kSecondNs) + now.tv_nsec;
}

RoundResult make_round(LiveFolder& folder, std::string_view trace_folder, const OwnTrace& own, std::uint64_t now_ns) {
  return unless_memory_runs_out([&] {
    HostState state = folder.read_state();
    Round round(state, folder.open(), trace_folder, own, now_ns);
    if (!round.observe_all()) return RoundResult::folder_lost;
    const RoundResult result = round.finish();
    const int error = errno;
    folder.write_state(state);
    if (!round.leaves_traces()) folder.remove();
    errno = error;
    return result;
  });
}

RoundResult make_round_alone(HostState& state, std::string_view trace_folder, const OwnTrace& own,
                             std::uint64_t now_ns) {
  return unless_memory_runs_out([&] {
    Round round(state, Descriptor(), trace_folder, own, now_ns);
    round.observe(own.name);
    return round.finish();
  });
}

void save_ended_traces(const char* live_folder, std::string_view trace_folder) {
  LiveFolder folder(live_folder);
  if (folder.lock_soon() != LiveFolder::Lock::taken) return;
  make_round(folder, trace_folder, {}, monotonic_ns());
  folder.unlock();
}

bool has_last_snapshot(const OwnTrace& own) { return value_in<CopyState>(own.mapping, sizeof(Header)).is_saved; }

bool has_stopped_process(const LiveFolder& folder, const OwnTrace& own, std::uint64_t now_ns) {
  const Descriptor listing = folder.open();
  bool is_found = false;
  for_each_name(listing, [&](const char* name) {
    if (!is_name_of_a_trace(name)) return;
    const LiveTrace trace = open_trace(listing, name, own);
    Header header;
    is_found = is_found || (trace.read(header) && header.state == ProcessState::recording && trace.has_writer() &&
                            !is_beating(header, now_ns));
  });
  return is_found;
}

}  // namespace whyhang::trace
