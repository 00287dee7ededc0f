#include "interpose/nccl/late_waits.h"

#include "interpose/nccl/operations.h"
#include "interpose/os/fixed_map.h"
#include "interpose/os/fork_local.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose::nccl {
namespace {

struct UnfinishedCall {
  trace::ThreadEntry* caller;
  trace::Wait wait;
  std::uint64_t records_begun;  // at the latest poll
};
ForkLocal<FixedMap<UnfinishedCall, 1024>> unfinished_calls;  // by handle

struct Subject {
  trace::Ref subject;
  trace::WaitKind kind;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Subject awaited_by_group{};

// A framework's watchdog polls too, and waits for nothing.
bool is_callers_poll(trace::Writer& writer, const UnfinishedCall& call) {
  return call.caller != nullptr && this_thread().registered && calling_thread(writer) == call.caller;
}

}  // namespace

void expect_late_wait(trace::Writer& writer, trace::Wait wait, ncclComm_t polled) {
  if (is_in_group()) awaited_by_group = {wait.subject, wait.kind};
  if (polled == nullptr) return;
  const Caller caller = find_caller(writer);
  wait.site = caller.python.site;
  wait.has_timeout = 1;  // the program may stop polling whenever it likes
  unfinished_calls->set(key_of(polled), {caller.thread, wait, 0});
}

std::optional<trace::Wait> wait_of_group() {
  if (awaited_by_group.kind == trace::WaitKind::none) return std::nullopt;
  return trace::Wait{.subject = awaited_by_group.subject, .kind = awaited_by_group.kind};
}

void forget_wait_of_group() { awaited_by_group = {}; }

// The wait starts again whenever the program has done something else between two polls.
void note_still_in_progress(ncclComm_t handle) {
  UnfinishedCall* call = unfinished_calls->find(key_of(handle));
  trace::Writer* writer = call == nullptr ? nullptr : recorder();
  if (writer == nullptr || !is_callers_poll(*writer, *call)) return;
  trace::ThreadEntry& thread = *call->caller;
  const std::uint64_t now = now_ns();
  const std::uint64_t records = trace::load(writer->header().records_begun);
  if (std::exchange(call->records_begun, records) != records || &thread.wait_at(now) != &thread.polled_wait ||
      thread.polled_wait.kind == trace::WaitKind::none) {
    trace::store(thread.polled_ns, 0);
    thread.polled_wait = call->wait;
    trace::store(thread.polled_wait.since_ns, now);
  }
  trace::store(thread.polled_ns, now);
}

void note_no_longer_in_progress(ncclComm_t handle) {
  const UnfinishedCall* call = unfinished_calls->find(key_of(handle));
  if (call == nullptr) return;
  if (call->caller != nullptr && trace::load(call->caller->polled_wait.subject) == call->wait.subject)
    trace::store(call->caller->polled_ns, 0);
  unfinished_calls->erase(key_of(handle));
}

}  // namespace whyhang::interpose::nccl
