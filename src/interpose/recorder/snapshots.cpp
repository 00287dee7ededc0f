// Keeps the folder's copy of a live trace up to date. This has its own thread because a file server can block for good.
#include "interpose/os/file_thread.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/latch.h"
#include "interpose/os/own_threads.h"
#include "interpose/recorder/file_server.h"
#include "interpose/recorder/mapping_guard.h"
#include "interpose/recorder/trace_file.h"

namespace whyhang::interpose {
namespace {

constexpr std::uint64_t kSnapshotCheckNs = kSecondNs / 2;
constexpr unsigned kChecksBetweenBusySnapshots = 20;
constexpr unsigned kPollingPeriodUs = 1000;

struct Snapshots {
  const trace::Header* header;  // set once they have started
  bool has_ended;
  Latch wakes;
  std::uint32_t asked;
  std::uint32_t answered;
  std::uint64_t busy_since_ns;  // zero between snapshots
};
ForkLocal<Snapshots> snapshots;

// Changes whenever a call is recorded or an entry changes, as it does when a wait begins or ends.
std::uint64_t fingerprint(const trace::Writer& writer) {
  const trace::Header& header = writer.header();
  const auto* words = reinterpret_cast<const std::uint64_t*>(writer.memory() + header.tables_offset);
  trace::Hash hash;
  for (std::size_t index = 0; index < trace::load(header.tables_used) / 8; ++index) hash.add(trace::load(words[index]));
  return hash.add(trace::load(header.records_begun)).add(trace::load(header.is_in_exec)).value();
}

// A busy process is copied now and then, and one that has gone quiet at once: that is when it may be hung.
void* copy_snapshots(void* argument) {
  leave_the_jobs_descriptors();
  auto& file = *static_cast<TraceFile*>(argument);
  while (is_trace_folder_overdue()) usleep(kSnapshotCheckNs / 1000);  // that work may be the first snapshot
  std::uint64_t copied = 0;
  std::uint64_t previous = 0;
  for (unsigned check = 1; trace::load(file.writer().header().state) == trace::ProcessState::recording; ++check) {
    trace::store(snapshots->busy_since_ns, now_ns());
    const std::uint32_t asked = trace::load(snapshots->asked);
    const bool is_asked = asked != snapshots->answered;
    const std::uint64_t current = fingerprint(file.writer());
    const bool is_up_to_date = !is_asked && current == copied && file.refresh_snapshot_header();
    if (!is_up_to_date && (is_asked || current == previous || check % kChecksBetweenBusySnapshots == 0) &&
        file.write_snapshot())
      copied = current;
    previous = current;
    trace::store(snapshots->busy_since_ns, 0);
    trace::store(snapshots->answered, asked);
    if (snapshots->wakes.wait_for(kSnapshotCheckNs)) snapshots->wakes.close();
  }
  trace::store(snapshots->busy_since_ns, now_ns());
  const bool is_copied = !is_mapping_lost() && file.write_snapshot();
  if (is_mapping_lost()) mark_as_given_up(file.path().c_str());
  if (is_copied || is_mapping_lost()) file.remove_live_file();
  trace::store(snapshots->has_ended, true);
  // The last thread to end runs the job's exit handlers, and those need the job's descriptors.
  while (true) pause();
}

}  // namespace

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
