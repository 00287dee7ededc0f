// Records the calls on a communicator that no hook sees.
//
// NCCL announces a call twice: as it is made, and as a task once its kernel has been launched. The first tells no peer,
// nor whether the call's group will fail or only be simulated. So only a collective outside any group is recorded at
// once, before NCCL can block in connecting. The others are deferred until their tasks.
#pragma once

#include <cstdint>
#include <vector>

#include "interpose/calls/threads.h"
#include "interpose/cuda/timeline.h"
#include "interpose/nccl/profiler/handles.h"
#include "interpose/nccl/profiler/interface.h"
#include "interpose/os/spin_lock.h"

namespace whyhang::interpose::nccl::profiler {

class Calls {
 public:
  // `id` is equal on all members. The calling thread must be on the communicator's device.
  Calls(trace::Writer& writer, std::uint64_t id, const char* name, trace::CommunicatorEntry entry);

  // May set what `handle` is to remember.
  void start(unsigned type, const Event& event, const Handle& parent, Handle& handle);
  static void stop(const Handle& handle);
  // The calling thread is about to connect and launch.
  static void end_group();
  void retire();

 private:
  struct HeldCall {
    trace::Record record;
    Caller caller;
    std::uint64_t after;  // so many announced collectives
  };

  enum class Turn : std::uint8_t { now, with_its_task, after_earlier_tasks };

  void start_collective(const Event& event, Handle& handle);
  // When the collective is to be recorded.
  Turn take_turn(const trace::Record& collective);
  Caller caller_for_later() const;
  void defer(bool is_captured, const char* type, Handle& handle);
  void record_task(const trace::Signature& signature);
  cuda::Timeline* timeline_on(CUstream stream) const;
  // The marker that will follow the timeline's next launch.
  trace::Marker await_launch(cuda::Timeline& timeline);
  void give_up_awaited_launch();
  void begin_launch(CUstream stream);

  trace::Writer& writer_;
  trace::CommunicatorEntry* entry_ = nullptr;  // null again once it is retired
  CUcontext context_ = nullptr;
  cuda::Timeline* awaiting_launch_ = nullptr;

  // For the rest. Tasks may be announced by a callback that the stream waits for, so no CUDA call is made under it.
  SpinLock lock_{};
  Caller caller_of_deferred_{};
  std::uint8_t deferred_flags_ = 0;
  // Deferred collectives are counted, so that no later one overtakes them.
  std::uint64_t deferred_ = 0;
  std::uint64_t launched_ = 0;
  std::uint64_t announced_ = 0;    // a callback may do that even before the launch
  bool are_tasks_prompt_ = false;  // the latest came on the thread that launched it, so any that is missing never will
  std::vector<HeldCall> held_;
  const ThreadState* launching_thread_ = nullptr;
  trace::Record launch_{};  // what the tasks of the latest launch share
};

}  // namespace whyhang::interpose::nccl::profiler
