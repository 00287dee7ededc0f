// For backends whose calls the host sees end, and for those that programs without Python call.
#pragma once

#include <optional>
#include <span>

#include "interpose/calls/calls.h"

namespace whyhang::interpose {

// In a process without Python, the site is the instruction before `return_address`.
Caller find_caller_at(trace::Writer& writer, const void* return_address);
// For a process that may have no framework to do so: its call sites get their control flow, and its exceptions are
// seen.
void watch_plain_python();
// For a text that lives as long as the process.
trace::Ref intern_constant(trace::Writer& writer, std::string_view text);

// The outcome is finished or failed.
void conclude_call(trace::Writer& writer, trace::CommunicatorEntry& communicator, const RecordedCall& call,
                   trace::Progress outcome);

// The thread has asked whether a message has come, or a call has ended, and none has. It may be computing meanwhile, so
// this is no wait.
void note_poll_in_vain(trace::Writer& writer);

// Shows that the thread waits for these pending calls. With none, it is in a call that is not matched, and so is not
// blamed for staying away from others.
class ScopedWaitForCalls {
 public:
  ScopedWaitForCalls(trace::Writer& writer, const Caller& caller, std::span<const RecordedCall> calls,
                     trace::Wait wait = {.kind = trace::WaitKind::call});
  ScopedWaitForCalls(const ScopedWaitForCalls&) = delete;
  ScopedWaitForCalls& operator=(const ScopedWaitForCalls&) = delete;
  // The calls are pending again, so conclude them afterwards.
  ~ScopedWaitForCalls();

  void succeeded() { wait_.succeeded(); }

 private:
  trace::Writer& writer_;
  std::span<const RecordedCall> marked_;
  ScopedWait wait_;
};

// A call that ends before its function returns. It has failed unless it is told otherwise.
class BlockingCall {
 public:
  BlockingCall(trace::Writer& writer, trace::CommunicatorEntry& communicator, trace::Record record,
               const Caller& caller, std::int32_t tag = 0);
  BlockingCall(const BlockingCall&) = delete;
  BlockingCall& operator=(const BlockingCall&) = delete;
  ~BlockingCall();

  void succeeded() {
    outcome_ = trace::Progress::finished;
    wait_.succeeded();
  }
  std::uint64_t index() const { return call_.position.calls(); }

 private:
  trace::Writer& writer_;
  trace::CommunicatorEntry& communicator_;
  RecordedCall call_;
  ScopedWaitForCalls wait_;
  trace::Progress outcome_ = trace::Progress::failed;
};

}  // namespace whyhang::interpose
