// Every rank has a thread for this, so that the host's file is kept up for as long as any of them runs. It is a thread
// of its own because a file server can block for good.
#include "interpose/recorder/snapshots.h"

#include "interpose/os/file_thread.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/latch.h"
#include "interpose/os/own_threads.h"
#include "interpose/recorder/file_server.h"
#include "interpose/recorder/mapping_guard.h"
#include "trace/snapshots/round.h"

namespace whyhang::interpose {
namespace {

using trace::LiveFolder;
using trace::RoundResult;

constexpr unsigned kPollingPeriodUs = 1000;

struct Snapshots {
  const trace::Header* header;  // set once they have started
  bool has_ended;
  Latch wakes;
  std::uint32_t asked;
  std::uint32_t answered;
  std::uint64_t busy_since_ns;  // zero between rounds
  bool is_alone;
  trace::HostState own_state;  // once it is
};
ForkLocal<Snapshots> snapshots;

// For one thread, which has left the job's descriptors.
class Rounds {
 public:
  explicit Rounds(const TraceFile& file)
      : file_(file),
        folder_(file.live_folder().c_str()),
        own_{&file.live_path()[file.live_path().rfind('/') + 1], file.mapping()} {}

  void make_one_if_due() {
    own_.is_wanted_now = false;
    const std::uint64_t latest = (snapshots->is_alone ? snapshots->own_state : folder_.read_state()).round_ns;
    if (now_ns() - latest >= trace::kRoundPeriodNs * 3 / 4) try_round();
  }

  // If it fails, errno says why.
  bool copy_own_trace() {
    constexpr int kTriesAmongSweeps = 4;
    own_.is_wanted_now = true;
    for (int tries = 1;; ++tries) {
      std::optional<RoundResult> result = try_round();
      for (; !result; result = try_round()) usleep(kPollingPeriodUs);
      if (result == RoundResult::done || errno != EAGAIN || tries == kTriesAmongSweeps)
        return result == RoundResult::done;
    }
  }

 private:
  bool has_ended() const {
    return reinterpret_cast<const trace::Header*>(file_.mapping().data())->state != trace::ProcessState::recording;
  }

  // None while another process has the lock.
  std::optional<RoundResult> try_round() {
    if (snapshots->is_alone) return trace::make_round_alone(snapshots->own_state, file_.folder(), own_, now_ns());
    if (has_ended() && trace::has_last_snapshot(own_)) return RoundResult::done;
    const LiveFolder::Lock lock = folder_.try_lock();
    if (lock == LiveFolder::Lock::busy && !is_lock_stuck()) return std::nullopt;
    busy_since_ns_ = 0;
    if (lock == LiveFolder::Lock::taken) {
      const RoundResult result = trace::make_round(folder_, file_.folder(), own_, now_ns());
      const int error = errno;
      folder_.unlock();
      errno = error;
      if (result != RoundResult::folder_lost) return result;
    }
    if (has_ended() && trace::has_last_snapshot(own_)) return RoundResult::done;
    snapshots->is_alone = true;
    return std::nullopt;
  }

  // A holder that waits for the file server is no reason to leave the others, but one that has been stopped is. If this
  // process was stopped too, the time starts again.
  bool is_lock_stuck() {
    constexpr std::uint64_t kLongestRoundNs = 3 * kSecondNs;
    const std::uint64_t now = now_ns();
    const std::uint64_t latest_round = folder_.read_state().round_ns;
    if (busy_since_ns_ == 0 || now - std::exchange(tried_ns_, now) > kSecondNs ||
        std::exchange(round_seen_ns_, latest_round) != latest_round)
      busy_since_ns_ = now;
    if (now - busy_since_ns_ < kLongestRoundNs) return false;
    busy_since_ns_ = now;
    return trace::has_stopped_process(folder_, own_, now);
  }

  const TraceFile& file_;
  LiveFolder folder_;
  trace::OwnTrace own_;
  std::uint64_t busy_since_ns_ = 0;
  std::uint64_t tried_ns_ = 0;
  std::uint64_t round_seen_ns_ = 0;
};

void* copy_snapshots(void* argument) {
  leave_the_jobs_descriptors();
  auto& file = *static_cast<TraceFile*>(argument);
  while (is_trace_folder_overdue()) usleep(trace::kRoundPeriodNs / 1000);  // that work may be the first snapshot
  Rounds rounds(file);
  while (trace::load(file.writer().header().state) == trace::ProcessState::recording) {
    trace::store(snapshots->busy_since_ns, now_ns());
    const std::uint32_t asked = trace::load(snapshots->asked);
    if (asked != snapshots->answered) {
      rounds.copy_own_trace();
    } else {
      rounds.make_one_if_due();
    }
    trace::store(snapshots->busy_since_ns, 0);
    trace::store(snapshots->answered, asked);
    if (snapshots->wakes.wait_for(trace::kRoundPeriodNs)) snapshots->wakes.close();
  }
  trace::store(snapshots->busy_since_ns, now_ns());
  // The last round of a process that is alone leaves the live file, and one whose mapping is lost tells of that.
  if (is_mapping_lost()) file.remove_live_file();
  if ((!is_mapping_lost() || snapshots->is_alone) && rounds.copy_own_trace() && snapshots->is_alone)
    file.remove_live_file();
  trace::store(snapshots->has_ended, true);
  // The last thread to end runs the job's exit handlers, and those need the job's descriptors.
  while (true) pause();
}

}  // namespace

void make_first_snapshot(TraceFile& file) {
  snapshots->is_alone = file.live_folder().empty();
  file.make_first_snapshot([&file] { return Rounds(file).copy_own_trace(); });
}

void start_snapshots(TraceFile& file) {
  start_thread("whyhang-copy", copy_snapshots, &file);
  trace::store(snapshots->header, &file.writer().header());
}

bool await_snapshot() {
  const trace::Header* header = trace::load(snapshots->header);
  if (header == nullptr) return true;
  const std::uint32_t ticket = trace::fetch_add(snapshots->asked, 1) + 1;
  snapshots->wakes.open();
  const bool is_last = trace::load(header->state) != trace::ProcessState::recording;
  while (!trace::load(snapshots->has_ended) && (is_last || trace::load(snapshots->answered) < ticket)) {
    const std::uint64_t since = trace::load(snapshots->busy_since_ns);
    if (is_trace_folder_overdue() || (since != 0 && now_ns() - since > kLongestWaitForFilesNs)) return false;
    usleep(kPollingPeriodUs);
  }
  return true;
}

}  // namespace whyhang::interpose
