#include "interpose/lifecycle/lifecycle.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <exception>

#include "interpose/calls/launcher.h"
#include "interpose/lifecycle/signals.h"
#include "interpose/os/file_thread.h"
#include "interpose/os/fork_delay.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/latch.h"
#include "interpose/os/unnoticed.h"
#include "interpose/recorder/mapping_guard.h"
#include "interpose/recorder/snapshots.h"
#include "interpose/recorder/thread_state.h"
#include "interpose/watchdog/reporter.h"
#include "interpose/watchdog/watchdog.h"
#include "trace/termination.h"

namespace whyhang::interpose {
namespace {

struct State {
  pid_t owner;  // set as the opening begins
  Latch is_opened;
  const ThreadState* exiting_thread;
};
ForkLocal<State> state;

void drop_parents_trace() {
  if (state->owner == 0) return;
  abandon_mapping();
  ForkLocalBase::clear_all();
  this_thread() = {};
}

// A forked child inherits the handlers, and it does no harm if two threads add them.
void watch_for_fork_and_exit() {
  static constinit std::atomic<bool> is_watching = false;
  if (is_watching) return;
  pthread_atfork(nullptr, nullptr, drop_parents_trace);
  const ForkDelay delay;
  if (!is_watching.exchange(true)) on_exit([](int status, void*) { record_exit(status); }, nullptr);
}

void open_trace(bool has_no_calls) {
  bool has_watchdog = false;
  try {
    remember_standard_error();
    prepare_reporter();
    start_file_thread();
    const std::unique_ptr<trace::Header> header = describe_process();
    header->has_no_calls = has_no_calls;
    on_file_thread([&] { header->oom_kills = trace::count_oom_kills(); });
    auto* file = new TraceFile(*header);
    if (file->needs_snapshots()) make_first_snapshot(*file);
    set_opened_trace(file->writer());
    record_signals_in(file->writer());
    start_watchdog(file->writer());
    has_watchdog = true;
    if (file->needs_snapshots()) start_snapshots(*file);
  } catch (const std::exception& error) {
    stop_recording(error.what());
    if (opened_trace() == nullptr) abandon_mapping();
    if (!has_watchdog) stop_file_thread();
  }
}

trace::Writer* open_trace_once(bool has_no_calls) {
  if (state->is_opened.is_open()) return recorder();
  const Unnoticed unnoticed;
  watch_for_fork_and_exit();
  pid_t owner = 0;
  if (trace::compare_exchange(state->owner, owner, getpid())) {
    open_trace(has_no_calls);
    state->is_opened.open();
  } else if (owner != getpid()) {
    return nullptr;  // forked without the handlers, while another thread was here
  }
  state->is_opened.wait();
  return recorder();
}

}  // namespace

trace::Writer* start_recording() {
  trace::Writer* writer = open_trace_once(false);
  if (writer == nullptr || trace::load(writer->header().has_no_calls) == 0) return writer;
  // A script may set the launcher's variables itself, after its imports.
  const std::unique_ptr<trace::Header> now = describe_process();
  trace::Header& header = writer->header();
  trace::set_text(header.job, trace::text_of(now->job));
  header.rank = now->rank;
  header.world_size = now->world_size;
  trace::store(header.has_no_calls, 0);
  return writer;
}

trace::Writer* start_recording_in_silence() { return open_trace_once(true); }

// Any other thread may be cut off at any moment, and would leave the process looking killed.
ScopedUnfinishedExit::ScopedUnfinishedExit(trace::Header& header) {
  trace::ProcessState exited = trace::ProcessState::exited;
  if (trace::load(state->exiting_thread) == &this_thread() &&
      trace::compare_exchange(header.state, exited, trace::ProcessState::recording))
    header_ = &header;
}

ScopedUnfinishedExit::~ScopedUnfinishedExit() {
  trace::ProcessState recording = trace::ProcessState::recording;
  if (header_ != nullptr) trace::compare_exchange(header_->state, recording, trace::ProcessState::exited);
}

void record_exit(int status) {
  trace::Writer* writer = opened_trace();
  if (writer == nullptr || state->owner != getpid()) return;
  const Unnoticed unnoticed;
  trace::store(state->exiting_thread, &this_thread());
  trace::Header& header = writer->header();
  const bool is_recorded = trace::load(header.state) != trace::ProcessState::gave_up;
  if (is_recorded) {
    refresh_trace(Refresh::last);
    trace::store(header.heartbeat_ns, now_ns());
    trace::store(header.exit_status, static_cast<std::uint8_t>(status));
    if (!is_mapping_lost()) trace::store(header.state, trace::ProcessState::exited);
  }
  const bool folder_answers = await_snapshot();
  // A run that ends well may still hold a hazard, and one rank is enough to look for it.
  if (is_recorded && folder_answers && header.has_no_calls == 0 && (status != 0 || header.rank <= 0))
    start_reporter(header, true);
}

void record_exec(bool is_under_way) {
  trace::Writer* writer = opened_trace();
  if (writer == nullptr || state->owner != getpid()) return;
  const Unnoticed unnoticed;
  refresh_trace(Refresh::last);
  trace::store(writer->header().is_in_exec, is_under_way);
  await_snapshot();
}

}  // namespace whyhang::interpose
