#include "interpose/core/calls.h"

#include <atomic>

#include "interpose/core/fixed_map.h"
#include "interpose/core/fork_local.h"
#include "interpose/core/python_exceptions.h"
#include "interpose/core/recorder.h"
#include "interpose/core/threads.h"

namespace whyhang::interpose {
namespace {

ForkLocal<FixedMap<trace::ChannelEntry*, 16384>> channels;

trace::ChannelEntry& channel_for(trace::Writer& writer, trace::Ref communicator, const trace::Signature& signature,
                                 std::int32_t tag) {
  const std::uint64_t key = trace::Hash()
                                .add(communicator)
                                .add(static_cast<std::uint32_t>(signature.peer))
                                .add(static_cast<std::uint32_t>(tag))
                                .add(static_cast<std::uint64_t>(signature.operation))
                                .value();
  trace::ChannelEntry* channel = channels->get(key);
  if (channel == nullptr) {
    channel = &writer.add(trace::ChannelEntry{
        .communicator = communicator, .peer = signature.peer, .tag = tag, .operation = signature.operation});
    if (!channels->set(key, channel)) stop_recording("it sends and receives with too many different tags");
  }
  return *channel;
}

}  // namespace

trace::CommunicatorEntry& add_communicator(trace::Writer& writer, trace::CommunicatorEntry entry) {
  if (entry.site == 0) entry.site = find_caller(writer).python.site;
  entry.state = trace::CommunicatorState::open;
  return writer.add(entry);
}

RecordedCall record_call(trace::Writer& writer, trace::CommunicatorEntry& communicator, trace::Record& record,
                         trace::Progress progress, std::int32_t tag) {
  const Caller caller = find_caller(writer);
  const std::uint64_t user = std::uint64_t{1} << caller.slot();
  if ((trace::load(communicator.users) & user) == 0) std::atomic_ref(communicator.users).fetch_or(user);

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
  if (purpose.communicator != nullptr) trace::store(*purpose.communicator, record.subject);

  trace::ChannelEntry* channel = nullptr;
  const bool is_counted = record.kind == trace::RecordKind::call;
  if (!is_counted) {
    record.position = {trace::load(communicator.position.word)};
  } else if (trace::is_point_to_point(record.signature.operation)) {
    channel = &channel_for(writer, record.subject, record.signature, tag);
    record.subject = writer.ref_of(channel);
    record.position = trace::advance(channel->position, {});
  } else {
    record.position = trace::advance(communicator.position, record.signature);
  }
  return {writer.append(record, progress), record.position, record.subject, channel, is_counted};
}

void withdraw_call(trace::Writer& writer, trace::CommunicatorEntry& communicator, const RecordedCall& call) {
  writer.conclude(call.sequence, trace::Progress::rejected);
  if (!call.is_counted) return;
  std::uint64_t& word = (call.channel != nullptr ? call.channel->position : communicator.position).word;
  trace::Position now{trace::load(word)};
  if (now.calls() == call.position.calls() + 1) trace::compare_exchange(word, now.word, call.position.word);
}

}  // namespace whyhang::interpose
