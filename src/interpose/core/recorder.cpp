#include "interpose/core/recorder.h"

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <exception>
#include <string>
#include <utility>

#include "interpose/core/fixed_map.h"
#include "interpose/core/fork_local.h"
#include "interpose/core/launcher.h"
#include "interpose/core/reporter.h"
#include "interpose/core/threads.h"
#include "interpose/core/trace_file.h"
#include "interpose/core/watchdog.h"
#include "trace/obituary.h"

namespace whyhang::interpose {
namespace {

enum class Phase : std::uint8_t { idle, starting, started };

struct State {
  Phase phase;
  trace::Writer* writer;
  TraceFile* file;
  void (*refresher)();
  bool said_why_stopped;
  FixedMap<trace::Ref, 32768> texts;
  FixedMap<std::uint32_t, 4096> occurrences;
};
ForkLocal<State> state;

void say_why_stopped(std::string_view reason) {
  bool said = false;
  if (trace::compare_exchange(state->said_why_stopped, said, true)) {
    say("not recording this process: " + std::string(reason) + "; the job goes on");
  }
}

void record_exit(int status) {
  trace::Writer* writer = recorder();
  if (writer == nullptr || writer->header().pid != static_cast<std::uint32_t>(getpid())) return;  // vfork
  refresh_trace();
  trace::store(writer->header().heartbeat_ns, now_ns());
  trace::store(writer->header().exit_status, static_cast<std::uint8_t>(status));
  trace::store(writer->header().state, trace::ProcessState::exited);
  state->file->finish();
  // A run that ends well may still hold a hazard, and one rank is enough to look for it.
  if (writer->header().is_silent == 0 && (status != 0 || writer->header().rank <= 0))
    start_reporter(writer->header(), true);
}

void watch_for_fork_and_exit() {
  static bool watching = false;  // a forked child inherits the handlers
  if (std::exchange(watching, true)) return;
  pthread_atfork(nullptr, nullptr, [] {
    ForkLocalBase::clear_all();
    this_thread() = {};
  });
  on_exit([](int status, void*) { record_exit(status); }, nullptr);
}

void open_trace(bool is_silent) {
  try {
    trace::Header header = describe_process();
    header.is_silent = is_silent;
    header.oom_kills = trace::count_oom_kills();
    state->file = new TraceFile(header);
    prepare_reporter();
    watch_for_fork_and_exit();
    trace::store(state->writer, &state->file->writer());
    start_watchdog(*state->file);
  } catch (const std::exception& error) {
    stop_recording(error.what());
  }
}

trace::Writer* open_trace_once(bool is_silent) {
  Phase phase = trace::load(state->phase);
  if (phase == Phase::idle && trace::compare_exchange(state->phase, phase, Phase::starting)) {
    open_trace(is_silent);
    trace::store(state->phase, Phase::started);
  }
  while (trace::load(state->phase) != Phase::started) sched_yield();
  return recorder();
}

}  // namespace

trace::Writer* recorder() {
  trace::Writer* writer = trace::load(state->writer);
  if (writer != nullptr && trace::load(writer->header().state) == trace::ProcessState::gave_up) [[unlikely]] {
    say_why_stopped("the trace's tables are full");
    return nullptr;
  }
  return writer;
}

trace::Writer* start_recording() {
  trace::Writer* writer = open_trace_once(false);
  if (writer == nullptr || trace::load(writer->header().is_silent) == 0) return writer;
  // A script may set the launcher's variables itself, after its imports.
  const trace::Header now = describe_process();
  trace::Header& header = writer->header();
  trace::set_text(header.job, trace::text_of(now.job));
  header.rank = now.rank;
  header.world_size = now.world_size;
  trace::store(header.is_silent, 0);
  return writer;
}

trace::Writer* start_recording_in_silence() { return open_trace_once(true); }

void stop_recording(std::string_view reason) {
  say_why_stopped(reason);
  if (trace::Writer* writer = recorder()) trace::store(writer->header().state, trace::ProcessState::gave_up);
}

void set_refresher(void (*refresh)()) { trace::store(state->refresher, refresh); }

void refresh_trace() {
  if (auto* refresh = trace::load(state->refresher)) refresh();
}

void record_notice(std::string_view text) {
  trace::Writer* writer = recorder();
  if (writer != nullptr && count_occurrence(trace::Hash().add(text).value()) == 0) {
    writer->add(trace::NoticeEntry{writer->add_text(text)});
  }
}

void record_feature(std::string_view name, bool works, std::string_view how) {
  if (trace::Writer* writer = recorder())
    writer->add(trace::FeatureEntry{intern(*writer, name), intern(*writer, how), works});
}

trace::Ref intern(trace::Writer& writer, std::string_view text) {
  const std::uint64_t key = trace::Hash().add(text).value();
  trace::Ref ref = state->texts.get(key);
  if (ref == 0) state->texts.set(key, ref = writer.add_text(text));
  return ref;
}

std::uint32_t count_occurrence(std::uint64_t key) {
  if (std::uint32_t* count = state->occurrences.find(key)) return trace::fetch_add(*count, 1);
  if (!state->occurrences.set(key, 1)) stop_recording("it has created too many communicators and models");
  return 0;
}

void say(std::string_view line) {
  const std::string text = "whyhang: " + std::string(line) + "\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
}

// Python's multiprocessing ends a forked rank this way, which skips exit handlers. It may be called from a signal
// handler or after vfork, so it does not look the real function up.
[[noreturn, gnu::visibility("default")]] void exit_at_once(int status) __asm__("_exit");
void exit_at_once(int status) {
  record_exit(status);
  while (true) syscall(SYS_exit_group, status);
}

}  // namespace whyhang::interpose
