#include "interpose/core/watchdog.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <stdexcept>
#include <string>

#include "interpose/core/quiet_watch.h"
#include "interpose/core/recorder.h"
#include "interpose/core/stack_sampler.h"
#include "interpose/core/wait_watch.h"
#include "trace/obituary.h"

namespace whyhang::interpose {
namespace {

// A longer silence means that the process was stopped, which is not waiting.
constexpr std::uint64_t kStoppedAfterNs = 2'000'000'000;
constexpr unsigned kBeatsBetweenMemoryChecks = 50;
constexpr unsigned kSnapshotCheckUs = 500'000;
constexpr unsigned kChecksBetweenBusySnapshots = 20;

void* beat(void* argument) {
  trace::Writer& writer = static_cast<TraceFile*>(argument)->writer();
  trace::Header& header = writer.header();
  for (unsigned beats = 1; trace::load(header.state) == trace::ProcessState::recording; ++beats) {
    refresh_trace();
    const std::uint64_t now = now_ns();
    if (now - header.heartbeat_ns > kStoppedAfterNs) trace::store(header.resumed_ns, now);
    trace::store(header.heartbeat_ns, now);
    if (beats % kBeatsBetweenMemoryChecks == 0) trace::store(header.oom_kills, trace::count_oom_kills());
    watch_waits(writer, now);
    watch_for_quiet(header, now);
    try {
      sample_stacks_if_due(writer, now);
    } catch (const std::bad_alloc&) {
      stop_recording("memory has run out");
    }
    usleep(trace::kHeartbeatPeriodNs / 1000);
  }
  return nullptr;
}

// Changes whenever a call is recorded or an entry changes, as it does when a wait begins or ends.
std::uint64_t fingerprint(const trace::Writer& writer) {
  const trace::Header& header = writer.header();
  const auto* words = reinterpret_cast<const std::uint64_t*>(writer.memory() + header.tables_offset);
  trace::Hash hash;
  for (std::size_t index = 0; index < trace::load(header.tables_used) / 8; ++index) hash.add(trace::load(words[index]));
  return hash.add(trace::load(header.records_begun)).value();
}

// A busy process is copied now and then, and one that has gone quiet at once: that is when it may be hung. This has its
// own thread because a file server can block for good.
void* copy_snapshots(void* argument) {
  auto& file = *static_cast<TraceFile*>(argument);
  std::uint64_t copied = 0;
  std::uint64_t previous = 0;
  for (unsigned check = 1; trace::load(file.writer().header().state) == trace::ProcessState::recording; ++check) {
    const std::uint64_t current = fingerprint(file.writer());
    if (current == copied) {
      file.refresh_snapshot_header();
    } else if ((current == previous || check % kChecksBetweenBusySnapshots == 0) && file.write_snapshot()) {
      copied = current;
    }
    previous = current;
    usleep(kSnapshotCheckUs);
  }
  if (trace::load(file.writer().header().state) == trace::ProcessState::gave_up) file.finish();
  return nullptr;
}

}  // namespace

void start_thread(const char* name, void* (*work)(void*), void* argument) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const int error = pthread_create(&thread, nullptr, work, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) throw std::runtime_error(std::string("cannot start a thread (") + std::strerror(error) + ")");
  pthread_setname_np(thread, name);
  pthread_detach(thread);
}

void start_watchdog(TraceFile& file) {
  prepare_quiet_watch(file.writer().header());
  start_thread("whyhang", beat, &file);
  if (file.needs_snapshots()) start_thread("whyhang-copy", copy_snapshots, &file);
}

}  // namespace whyhang::interpose
