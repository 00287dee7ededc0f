// Sends and receives pair first in, first out, for each sender, receiver and tag.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "analyzer/match/collectives.h"
#include "analyzer/model/job.h"

namespace whyhang {

// The members of which any one could still complete transfer `index` of this channel by making a call. It is empty if
// the other half may have been posted, and none if a possible peer has no trace.
std::optional<std::vector<const Member*>> awaited_peers(const Member& member, const Channel& channel,
                                                        std::uint64_t index);

// The peer's channel whose calls pair with this one's by their index, if there is one.
const Channel* counterpart_of(const Member& member, const Channel& channel);
// The other half of a transfer, if history holds it.
const Call* counterpart_of(const Member& member, const Channel& channel, std::uint64_t index);

// The first unequal pair of each channel of sends.
std::vector<Root> find_unequal_transfers(const Communicator& communicator, const Tolerated& tolerated);

// The first unequal pair within an all_to_all over Gloo, among the collectives before `end`.
std::optional<Root> find_unequal_splits(const Communicator& communicator, std::uint64_t end,
                                        const Tolerated& tolerated);

// The ends of transfers whose digests show unequal sizes that history no longer holds, each at its latest such call if
// there is one. Empty if there are none.
Participants find_lost_unequal_sizes(const Communicator& communicator);

// The links on which the network, and not a GPU, holds a transfer up.
struct StalledLink {
  const Process* sender = nullptr;
  const Process* receiver = nullptr;
  std::set<unsigned> channels;
};

// By sender and receiver.
std::vector<StalledLink> find_stalled_links(const Job& job);
// Whether two stages of a pipeline split their step differently.
bool microbatches_differ(const Call& send, const Call& receive);
// The ranks whose sizes do not fit those of the participant's call, or of its other transfers in that round.
Participants find_disagreeing_peers(const Participant& participant);

}  // namespace whyhang
