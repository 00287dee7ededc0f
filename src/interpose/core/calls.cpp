#include "interpose/core/calls.h"

#include <atomic>

#include "interpose/core/fixed_map.h"
#include "interpose/core/fork_local.h"
#include "interpose/core/recorder.h"
#include "interpose/core/threads.h"

namespace whyhang::interpose {
namespace {

ForkLocal<FixedMap<trace::ChannelEntry*, 16384>> channels;

trace::ChannelEntry& channel_for(trace::Writer& writer, trace::Ref communicator, const CallDetails& details) {
  const trace::Signature& signature = details.signature;
  const std::uint64_t key = trace::Hash()
                                .add(communicator)
                                .add(static_cast<std::uint32_t>(signature.peer))
                                .add(static_cast<std::uint32_t>(details.tag))
                                .add(static_cast<std::uint64_t>(signature.operation))
                                .value();
  trace::ChannelEntry* channel = channels->get(key);
  if (channel == nullptr) {
    channel = &writer.add(trace::ChannelEntry{
        .communicator = communicator, .peer = signature.peer, .tag = details.tag, .operation = signature.operation});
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

RecordedCall record_call(trace::Writer& writer, trace::CommunicatorEntry& communicator, const CallDetails& details,
                         trace::Record& record) {
  const Caller caller = find_caller(writer);
  const std::uint64_t user = std::uint64_t{1} << caller.slot();
  if ((trace::load(communicator.users) & user) == 0) std::atomic_ref(communicator.users).fetch_or(user);

  const CallPurpose& purpose = this_thread().purpose;
  record = {.kind = trace::RecordKind::call,
            .purpose = purpose.purpose,
            .thread = caller.slot(),
            .time_ns = now_ns(),
            .signature = details.signature,
            .subject = writer.ref_of(&communicator),
            .site = caller.python.site,
            .function = caller.python.function,
            .model = purpose.model,
            .step = purpose.step,
            .bucket = purpose.bucket,
            .end = details.end,
            .behind = details.behind,
            .batch = details.batch};
  if (details.replays != nullptr) {
    record.flags = trace::kReplayedRecord;
    record.function = details.replays->function;
  }
  if (purpose.communicator != nullptr) trace::store(*purpose.communicator, record.subject);

  trace::ChannelEntry* channel = nullptr;
  if (details.is_captured) {
    record.kind = trace::RecordKind::captured_call;
  } else if (trace::is_point_to_point(details.signature.operation)) {
    channel = &channel_for(writer, record.subject, details);
    record.subject = writer.ref_of(channel);
    record.position = trace::advance(channel->position, {});
  } else if (communicator.backend == trace::Backend::nccl && details.signature.count == 0) {
    record.kind = trace::RecordKind::empty_call;
    record.position = {trace::load(communicator.position.word)};
  } else {
    record.position = trace::advance(communicator.position, details.signature);
  }
  return {writer.append(record, details.progress), record.position, record.subject, channel,
          record.kind == trace::RecordKind::call};
}

void withdraw_call(trace::Writer& writer, trace::CommunicatorEntry& communicator, const RecordedCall& call) {
  writer.conclude(call.sequence, trace::Progress::rejected);
  if (!call.is_counted) return;
  std::uint64_t& word = (call.channel != nullptr ? call.channel->position : communicator.position).word;
  trace::Position now{trace::load(word)};
  if (now.calls() == call.position.calls() + 1) trace::compare_exchange(word, now.word, call.position.word);
}

}  // namespace whyhang::interpose
