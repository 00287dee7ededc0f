// The calls that go to the device together: one NCCL call, an outermost group, or the launch of a graph. Markers
// bracket the batch on each of its timelines.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "interpose/calls/calls.h"
#include "interpose/calls/threads.h"
#include "interpose/cuda/timeline.h"

namespace whyhang::interpose::cuda {

struct DeviceCall {
  trace::CommunicatorEntry* communicator;
  trace::Signature signature;
  int device;
  bool is_grouped;
};

enum class Outcome : std::uint8_t {
  launched,
  launching,  // a non-blocking communicator has yet to put it on the stream
  rejected,
  failed,
};

class Batch {
 public:
  static Batch& of_this_thread();
  // The job has polled a non-blocking communicator and found it idle.
  static void finish_launching(const trace::CommunicatorEntry& communicator);

  void add(trace::Writer& writer, const DeviceCall& call, CUstream stream, const trace::Record* replays = nullptr);
  bool is_empty() const { return calls_.empty(); }
  void withdraw_last();
  trace::CommunicatorEntry& last_communicator() const { return *calls_.back().communicator; }
  // Around the real call that launches the batch.
  void begin();
  void end(Outcome outcome);

 private:
  struct Call {
    // Built in place, since copying what was just stored stalls the processor.
    Call(trace::Writer& writer, trace::CommunicatorEntry& on, trace::Record& record)
        : communicator(&on), recorded(record_call(writer, on, record, trace::Progress::unknown)) {}

    trace::CommunicatorEntry* communicator;
    RecordedCall recorded;
  };
  struct Unmarked {
    Timeline* timeline;
    std::uint32_t end;
  };

  std::optional<Capture> join_timeline(const trace::CommunicatorEntry& communicator, int device, CUstream stream,
                                       trace::Record& record);

  void mark_starts();
  void mark_ends(Outcome outcome);

  trace::Writer* writer_ = nullptr;
  // These keep their capacity, so only a batch larger than any before allocates.
  std::vector<Call> calls_;
  std::vector<Timeline*> timelines_;
  std::vector<Unmarked> launching_;
  // Members, because clearing them for every call costs a tenth of the whole hook.
  trace::Record record_{};
  trace::Wait first_call_{};
  std::optional<ScopedWait> enqueueing_;
  bool has_begun_ = false;
};

}  // namespace whyhang::interpose::cuda
