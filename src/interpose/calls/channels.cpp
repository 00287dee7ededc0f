#include "interpose/calls/channels.h"

#include <mutex>
#include <optional>

#include "interpose/os/fork_local.h"
#include "interpose/os/growing_map.h"
#include "interpose/os/spin_lock.h"

namespace whyhang::interpose {
namespace {

using trace::ChannelEntry;

constexpr std::uint32_t kMaxTagsWithOwnChannels = 2048;

struct Channels {
  SpinLock adding;
  std::uint32_t count;
  std::uint32_t tagged_count;
  GrowingMap<ChannelEntry*, 16384> by_key;
};
ForkLocal<Channels> channels;

std::uint64_t key_of_channel(trace::Hash ends, std::optional<std::int32_t> tag) {
  return ends.add(tag ? static_cast<std::uint32_t>(*tag) : ~std::uint64_t{0}).value();
}

// A tag gets no channel of its own once its peer has a shared one, so a thread that finds that one is never too late.
ChannelEntry* find_channel(trace::Hash ends, std::int32_t tag) {
  if (ChannelEntry* own = channels->by_key.get(key_of_channel(ends, tag)); own != nullptr || tag <= 0) return own;
  ChannelEntry* shared = channels->by_key.get(key_of_channel(ends, std::nullopt));
  ChannelEntry* own = shared == nullptr ? nullptr : channels->by_key.get(key_of_channel(ends, tag));
  return own != nullptr ? own : shared;
}

[[gnu::cold, gnu::noinline]] ChannelEntry& add_channel(trace::Writer& writer, trace::Hash ends, ChannelEntry entry) {
  const std::scoped_lock lock(channels->adding);
  if (ChannelEntry* added_meanwhile = find_channel(ends, entry.tag)) return *added_meanwhile;
  entry.is_shared = entry.tag > 0 && channels->tagged_count == kMaxTagsWithOwnChannels;
  if (entry.is_shared != 0) entry.tag = 0;
  ChannelEntry& channel = writer.add(entry);
  channels->by_key.set(key_of_channel(ends, entry.is_shared != 0 ? std::nullopt : std::optional(entry.tag)), &channel);
  ++channels->count;
  if (entry.tag > 0) ++channels->tagged_count;
  return channel;
}

}  // namespace

ChannelEntry& channel_for(trace::Writer& writer, trace::Ref communicator, const trace::Signature& signature,
                          std::int32_t tag) {
  const trace::Hash ends = trace::Hash()
                               .add(communicator)
                               .add(static_cast<std::uint32_t>(signature.peer))
                               .add(static_cast<std::uint64_t>(signature.operation));
  if (ChannelEntry* known = find_channel(ends, tag)) [[likely]]
    return *known;
  return add_channel(
      writer, ends,
      {.communicator = communicator, .peer = signature.peer, .tag = tag, .operation = signature.operation});
}

void forget_channels(trace::Ref communicator) {
  const std::scoped_lock lock(channels->adding);
  if (channels->count == 0) return;
  channels->by_key.erase_if([&](const ChannelEntry* channel) {
    if (channel->communicator != communicator) return false;
    --channels->count;
    if (channel->tag > 0) --channels->tagged_count;
    return true;
  });
}

}  // namespace whyhang::interpose
