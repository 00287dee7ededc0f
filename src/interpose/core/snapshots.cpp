#include "interpose/core/snapshots.h"

#include "interpose/core/file_thread.h"
#include "interpose/core/fork_local.h"
#include "interpose/core/latch.h"
#include "interpose/core/mapping_guard.h"
#include "interpose/core/own_threads.h"

namespace whyhang::interpose {
namespace {

constexpr std::uint64_t kSnapshotCheckNs = kSecondNs / 2;
constexpr unsigned kChecksBetweenBusySnapshots = 20;
constexpr std::uint64_t kLongestWaitAtExitNs = 10 * kSecondNs;

struct Snapshots {
  bool has_started;
  Latch ending;
  Latch ended;
};
ForkLocal<Snapshots> snapshots;

// Changes whenever a call is recorded or an entry changes, as it does when a wait begins or ends.
std::uint64_t fingerprint(const trace::Writer& writer) {
  const trace::Header& header = writer.header();
  const auto* words = reinterpret_cast<const std::uint64_t*>(writer.memory() + header.tables_offset);
  trace::Hash hash;
  for (std::size_t index = 0; index < trace::load(header.tables_used) / 8; ++index) hash.add(trace::load(words[index]));
  return hash.add(trace::load(header.records_begun)).value();
}

// A busy process is copied now and then, and one that has gone quiet at once: that is when it may be hung.
void* copy_snapshots(void* argument) {
  leave_the_jobs_descriptors();
  auto& file = *static_cast<TraceFile*>(argument);
  std::uint64_t copied = 0;
  std::uint64_t previous = 0;
  for (unsigned check = 1; trace::load(file.writer().header().state) == trace::ProcessState::recording; ++check) {
    const std::uint64_t current = fingerprint(file.writer());
    const bool is_up_to_date = current == copied && file.refresh_snapshot_header();
    if (!is_up_to_date && (current == previous || check % kChecksBetweenBusySnapshots == 0) && file.write_snapshot())
      copied = current;
    previous = current;
    snapshots->ending.wait_for(kSnapshotCheckNs);
  }
  const bool is_copied = !is_mapping_lost() && file.write_snapshot();
  if (is_mapping_lost()) mark_as_given_up(file.path().c_str());
  if (is_copied || is_mapping_lost()) file.remove_live_file();
  snapshots->ended.open();
  // The last thread to end runs the job's exit handlers, and those need the job's descriptors.
  while (true) pause();
}

}  // namespace

void start_snapshots(TraceFile& file) {
  start_thread("whyhang-copy", copy_snapshots, &file);
  trace::store(snapshots->has_started, true);
}

void await_last_snapshot() {
  if (!trace::load(snapshots->has_started)) return;
  snapshots->ending.open();
  snapshots->ended.wait_for(kLongestWaitAtExitNs);
}

}  // namespace whyhang::interpose
