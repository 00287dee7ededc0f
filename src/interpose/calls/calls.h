// Recording a communicator and the calls on it, for any backend.
#pragma once

#include <cstdint>

#include "interpose/calls/threads.h"
#include "trace/entries.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// Fills in the state, and the site unless it is given.
trace::CommunicatorEntry& add_communicator(trace::Writer& writer, trace::CommunicatorEntry entry);
// For one that has been destroyed. Neither its entry nor its channels' may be touched afterwards.
void retire_communicator(trace::Writer& writer, const trace::CommunicatorEntry& communicator);

struct RecordedCall {
  std::uint64_t sequence;    // in the ring
  trace::Position position;  // of the subject, before the call
  trace::Ref subject;
  trace::ChannelEntry* channel;  // of a send or recv
  bool is_counted;
};

// Call this before forwarding: the real function may never return. `record` comes with its kind, its signature and what
// the backend knows, and is completed here.
RecordedCall record_call(trace::Writer& writer, trace::CommunicatorEntry& communicator, trace::Record& record,
                         trace::Progress progress, std::int32_t tag = 0);
// For a call that was made earlier, perhaps by another thread.
RecordedCall record_call(trace::Writer& writer, trace::CommunicatorEntry& communicator, trace::Record& record,
                         trace::Progress progress, std::int32_t tag, const Caller& caller);
// For a call that the backend rejected: the program may correct it and go on.
void withdraw_call(trace::Writer& writer, trace::CommunicatorEntry& communicator, const RecordedCall& call);

}  // namespace whyhang::interpose
