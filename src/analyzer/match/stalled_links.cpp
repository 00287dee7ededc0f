// One dead link stops a whole ring: the ranks after it have nothing to send, and those before it no room to receive.
// Only on the dead link has a step been offered at one end and awaited at the other, without arriving.
#include "analyzer/match/stalled_links.h"

#include <map>
#include <tuple>
#include <utility>

namespace whyhang {
namespace {

// A step is a few megabytes at most.
constexpr Seconds kLongestStep = 1;

struct HeldEnd {
  const Process* process = nullptr;
  const ConnectionEnd* end = nullptr;
};

auto key_of_connection(const trace::ConnectionEntry& end) {
  return std::tuple(end.communicator, end.sender, end.receiver, end.channel, end.is_of_transfers);
}

bool holds_a_step_up(const ConnectionEnd& sending, const ConnectionEnd& receiving) {
  const std::uint32_t next = receiving.counts.steps_received + 1;
  return trace::is_at_least(sending.counts.steps_ready, next) &&
         trace::is_at_least(receiving.counts.steps_ready, next) &&
         std::min(sending.idle_for, receiving.idle_for) >= kLongestStep;
}

}  // namespace

std::vector<StalledLink> find_stalled_links(const Job& job) {
  std::map<decltype(key_of_connection({})), HeldEnd> sending_ends;
  std::map<std::pair<std::uint64_t, std::int32_t>, const Process*> members;
  for (const Process& process : job.processes) {
    for (const ConnectionEnd& end : process.connections) {
      const trace::ConnectionEntry& counts = end.counts;
      if (counts.is_senders != 0) sending_ends[key_of_connection(counts)] = {&process, &end};
      if (counts.is_relayed == 0)
        members[{counts.communicator, counts.is_senders != 0 ? counts.sender : counts.receiver}] = &process;
    }
  }
  std::map<std::pair<GlobalRank, GlobalRank>, StalledLink> by_ranks;
  for (const Process& receiver : job.processes) {
    for (const ConnectionEnd& end : receiver.connections) {
      const auto sending = sending_ends.find(key_of_connection(end.counts));
      if (end.counts.is_senders != 0 || sending == sending_ends.end() || !holds_a_step_up(*sending->second.end, end))
        continue;
      // A process that relays is on the sender's host.
      const auto member = members.find({end.counts.communicator, end.counts.sender});
      const Process* sender = member != members.end() ? member->second : sending->second.process;
      by_ranks.try_emplace({sender->rank, receiver.rank}, StalledLink{sender, &receiver})
          .first->second.channels.insert(end.counts.channel);
    }
  }
  std::vector<StalledLink> links;
  links.reserve(by_ranks.size());
  for (auto& [ranks, link] : by_ranks) links.push_back(std::move(link));
  return links;
}

}  // namespace whyhang
