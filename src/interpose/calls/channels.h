// Finds the channel of a send or a receive. A job may use a new tag in every step, so only the first few thousand tags
// get channels of their own, and the later ones of each peer share one.
#pragma once

#include <cstdint>

#include "trace/entries.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// The same for a tag for as long as the communicator lasts.
trace::ChannelEntry& channel_for(trace::Writer& writer, trace::Ref communicator, const trace::Signature& signature,
                                 std::int32_t tag);
// Returns the position before it.
inline trace::Position count_transfer(trace::ChannelEntry& channel, const trace::Signature& signature,
                                      std::int32_t tag) {
  return channel.is_shared != 0 ? trace::advance_shared(channel.position, tag)
                                : trace::advance(channel.position, size_of(signature));
}
void forget_channels(trace::Ref communicator);

}  // namespace whyhang::interpose
