#include "interpose/watchdog/watchdog.h"

#include <unistd.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <new>
#include <string>
#include <string_view>

#include "interpose/os/file_thread.h"
#include "interpose/os/own_threads.h"
#include "interpose/recorder/recorder.h"
#include "interpose/watchdog/wait_watch.h"
#include "trace/frame_origin.h"
#include "trace/termination.h"

namespace whyhang::interpose {
namespace {

// A longer silence means that the process was stopped, which is not waiting.
constexpr std::uint64_t kStoppedAfterNs = 2'000'000'000;
constexpr unsigned kBeatsBetweenMemoryChecks = 50;
constexpr unsigned kBeatsBetweenThreadChecks = 10;

bool is_in(trace::ProcessState state) {
  const trace::Writer* writer = recorder();
  return writer != nullptr && trace::load(writer->header().state) == state;
}

void show_life() {
  if (!is_in(trace::ProcessState::recording)) return;
  trace::Header& header = opened_trace()->header();
  refresh_trace(Refresh::heartbeat);
  const std::uint64_t now = now_ns();
  if (now - trace::load(header.heartbeat_ns) > kStoppedAfterNs) trace::store(header.resumed_ns, now);
  trace::store(header.heartbeat_ns, now);
}

void beat(trace::Writer& writer, unsigned beats) {
  trace::Header& header = writer.header();
  show_life();
  const std::uint64_t now = trace::load(header.heartbeat_ns);
  if (beats % kBeatsBetweenMemoryChecks == 0)
    on_file_thread([&] { trace::store(header.oom_kills, trace::count_oom_kills()); });
  watch_waits(writer, now);
  watch_for_quiet(header, now);
  sample_stacks_if_due(writer, now);
  sample_line_if_due(writer);
}

// A process whose main thread has called pthread_exit ends with its last thread, and ours must not prolong it.
bool have_the_jobs_threads_ended() {
  constexpr int kFieldsFromStateToThreads = 17;
  const std::uint32_t own = count_own_threads();
  std::array<char, 512> buffer{};
  std::string_view fields = read_on_file_thread("/proc/self/stat", buffer);
  fields.remove_prefix(fields.rfind(')') + 1);  // the name before it may hold anything
  if (!fields.starts_with(" Z ")) return false;
  for (int field = 0; field <= kFieldsFromStateToThreads; ++field) fields.remove_prefix(fields.find(' ') + 1);
  std::uint32_t threads = 0;
  std::from_chars(fields.begin(), fields.end(), threads);
  return threads == own + 1 && own == count_own_threads();
}

void* keep_beating(void* argument) {
  trace::Writer& writer = *static_cast<trace::Writer*>(argument);
  call_while_file_thread_works(show_life);
  for (unsigned beats = 1; beats % kBeatsBetweenThreadChecks != 0 || !have_the_jobs_threads_ended(); ++beats) {
    try {
      if (is_in(trace::ProcessState::recording)) beat(writer, beats);
      // The exit handlers that run after ours may block.
      const bool is_slow_to_exit =
          is_in(trace::ProcessState::exited) && now_ns() - trace::load(writer.header().heartbeat_ns) > kSecondNs;
      if (is_slow_to_exit) sample_stacks_if_due(writer, now_ns());
    } catch (const std::bad_alloc&) {
      stop_recording("memory has run out");
    }
    usleep(trace::kHeartbeatPeriodNs / 1000);
  }
  std::exit(0);  // as the job's last thread would have
}

}  // namespace

void start_watchdog(trace::Writer& writer) {
  prepare_quiet_watch(writer.header());
  trace::store(trace::copy_of_framework_paths, (new std::string(trace::kFrameworkPathsSetting.read()))->c_str());
  start_thread("whyhang", keep_beating, &writer);
}

}  // namespace whyhang::interpose
