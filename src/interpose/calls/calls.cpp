#include "interpose/calls/calls.h"

#include <atomic>

#include "interpose/calls/channels.h"
#include "interpose/calls/threads.h"
#include "interpose/calls/training.h"
#include "interpose/python/exceptions.h"
#include "interpose/recorder/recorder.h"
#include "interpose/recorder/table_space.h"

namespace whyhang::interpose {

trace::CommunicatorEntry& add_communicator(trace::Writer& writer, trace::CommunicatorEntry entry) {
  make_room(writer);
  if (entry.site == 0) entry.site = find_caller(writer).python.site;
  entry.state = trace::CommunicatorState::open;
  return writer.add(entry);
}

void retire_communicator(trace::Writer& writer, const trace::CommunicatorEntry& communicator) {
  forget_channels(writer.ref_of(&communicator));
  retire(writer, writer.ref_of(&communicator));
}

RecordedCall record_call(trace::Writer& writer, trace::CommunicatorEntry& communicator, trace::Record& record,
                         trace::Progress progress, std::int32_t tag) {
  return record_call(writer, communicator, record, progress, tag, find_caller(writer));
}

RecordedCall record_call(trace::Writer& writer, trace::CommunicatorEntry& communicator, trace::Record& record,
                         trace::Progress progress, std::int32_t tag, const Caller& caller) {
  const std::uint64_t user = std::uint64_t{1} << caller.slot();
  const std::uint64_t users = trace::load(communicator.users);
  if (users != user) [[unlikely]] {
    if ((users & user) == 0) std::atomic_ref(communicator.users).fetch_or(user);
    if (is_awaited_by_another(writer.ref_of(&communicator), caller.slot())) record.flags |= trace::kContendedRecord;
  }

  const ThreadState& thread = this_thread();
  const CallPurpose& purpose = thread.purpose;
  const bool is_of_reducer = purpose.purpose != trace::Purpose::unknown;
  record.purpose = is_of_reducer ? purpose.purpose : caller.python.purpose;
  if (thread.backward_depth > 0 || thread.is_autograd_worker) record.flags |= trace::kInBackwardRecord;
  if (caller.python.in_handler && record_handled_exception(writer)) [[unlikely]]
    record.flags |= trace::kInHandlerRecord;
  record.thread = caller.slot();
  record.time_ns = now_ns(CLOCK_MONOTONIC_COARSE);  // good to a few milliseconds, at a fifth of the cost
  record.subject = writer.ref_of(&communicator);
  record.site = caller.python.site;
  if (record.function == 0) record.function = caller.python.function;
  record.model = is_of_reducer ? purpose.model : caller.python.module;
  record.step = purpose.step;
  record.bucket = purpose.bucket;
  record.place = {};
  record.detail = caller.python.detail;
  if (!is_of_reducer && trace::load(training->entry) != nullptr)
    place_in_training(record, trace::is_point_to_point(record.signature.operation) ? thread.buffer : nullptr);
  if (purpose.communicator != nullptr) trace::store(*purpose.communicator, record.subject);

  trace::ChannelEntry* channel = nullptr;
  const bool is_counted = record.kind == trace::RecordKind::call;
  if (!is_counted) {
    record.position = {trace::load(communicator.position.word)};
  } else if (trace::is_point_to_point(record.signature.operation)) {
    channel = &channel_for(writer, record.subject, record.signature, tag);
    record.subject = writer.ref_of(channel);
    if (record.end.timeline == 0) record.end.value = static_cast<std::uint32_t>(tag);
    record.position = count_transfer(*channel, record.signature, tag);
  } else if (communicator.backend == trace::Backend::mpi) [[unlikely]] {
    record.position = trace::advance(communicator.position, in_bytes(record.signature));
  } else if (communicator.backend == trace::Backend::nccl && users == user && caller.thread != nullptr &&
             (record.flags & trace::kInBackwardRecord) == 0) {
    // No other thread has used it, and NCCL forbids one to begin just now. So this needs no atomic operation.
    record.position = {trace::load(communicator.position.word)};
    trace::store(communicator.position.word, record.position.after(record.signature).word);
  } else {
    record.position = trace::advance(communicator.position, record.signature);
  }
  return {writer.append(record, progress), record.position, record.subject, channel, is_counted};
}

[[gnu::cold, gnu::noinline]] void withdraw_call(trace::Writer& writer, trace::CommunicatorEntry& communicator,
                                                const RecordedCall& call) {
  writer.conclude(call.sequence, trace::Progress::rejected);
  if (!call.is_counted) return;
  std::uint64_t& word = (call.channel != nullptr ? call.channel->position : communicator.position).word;
  trace::Position now{trace::load(word)};
  const bool is_last = now.calls() == call.position.calls() + 1;
  if (is_last && trace::compare_exchange(word, now.word, call.position.word)) return;
  if (call.channel != nullptr) trace::store(call.channel->has_lost_count, 1);
}

}  // namespace whyhang::interpose
