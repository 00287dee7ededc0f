// Recording a communicator and the calls on it, for any backend.
#pragma once

#include <cstdint>

#include "trace/entries.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// Fills in the state, and the site unless it is given.
trace::CommunicatorEntry& add_communicator(trace::Writer& writer, trace::CommunicatorEntry entry);

struct CallDetails {
  trace::Signature signature;
  trace::Progress progress;
  std::int32_t tag;
  trace::Marker end;
  trace::Dependencies behind;
  std::uint64_t batch;
  bool is_captured;
  const trace::Record* replays;  // the captured call that this one repeats
};

struct RecordedCall {
  std::uint64_t sequence;    // in the ring
  trace::Position position;  // of the subject, before the call
  trace::Ref subject;
  trace::ChannelEntry* channel;  // of a send or recv
  bool is_counted;
};

// Call this before forwarding: the real function may never return. `record` receives what was written.
RecordedCall record_call(trace::Writer& writer, trace::CommunicatorEntry& communicator, const CallDetails& details,
                         trace::Record& record);
inline RecordedCall record_call(trace::Writer& writer, trace::CommunicatorEntry& communicator,
                                const CallDetails& details) {
  trace::Record record;
  return record_call(writer, communicator, details, record);
}
// For a call that the backend rejected: the program may correct it and go on.
void withdraw_call(trace::Writer& writer, trace::CommunicatorEntry& communicator, const RecordedCall& call);

}  // namespace whyhang::interpose
