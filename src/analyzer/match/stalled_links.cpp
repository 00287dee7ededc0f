// One dead link stops a whole ring: the ranks after it have nothing to send, and those before it no room to receive.
// Only on the dead link has a step been offered at one end and awaited at the other, without arriving.
#include <map>
#include <tuple>
#include <utility>

#include "analyzer/match/transfers.h"

namespace whyhang {
namespace {

// A step is a few megabytes at most.
constexpr Seconds kLongestStep = 1;

struct Connection {
  const Process* sender = nullptr;  // or the process on its host that relays for it
  const Process* receiver = nullptr;
  const ConnectionEnd* sending = nullptr;
  const ConnectionEnd* receiving = nullptr;

  bool is_next_step_ready_at(const ConnectionEnd* end) const {
    return trace::is_at_least(end->counts.steps_ready, receiving->counts.steps_received + 1);
  }
  bool waits_for_data() const { return is_next_step_ready_at(receiving) && !is_next_step_ready_at(sending); }
  bool holds_a_step_up() const {
    return is_next_step_ready_at(receiving) && is_next_step_ready_at(sending) &&
           std::min(sending->idle_for, receiving->idle_for) >= kLongestStep;
  }
  // The transfers that one process relays on it may be received together, and then all wait for the last sender's GPU.
  auto route() const {
    const trace::ConnectionEntry& end = sending->counts;
    return std::tuple(sender, receiver, end.communicator, end.channel, end.is_of_transfers);
  }
};

std::vector<Connection> pair_ends(const Job& job) {
  std::map<std::tuple<std::uint64_t, std::int32_t, std::int32_t, std::uint8_t, std::uint8_t>, Connection> by_key;
  for (const Process& process : job.processes) {
    for (const ConnectionEnd& end : process.connections) {
      const trace::ConnectionEntry& key = end.counts;
      Connection& connection = by_key[{key.communicator, key.sender, key.receiver, key.channel, key.is_of_transfers}];
      (key.is_senders != 0 ? connection.sender : connection.receiver) = &process;
      (key.is_senders != 0 ? connection.sending : connection.receiving) = &end;
    }
  }
  std::vector<Connection> whole;
  for (const auto& [key, connection] : by_key) {
    if (connection.sending != nullptr && connection.receiving != nullptr) whole.push_back(connection);
  }
  return whole;
}

}  // namespace

std::vector<StalledLink> find_stalled_links(const Job& job) {
  const std::vector<Connection> connections = pair_ends(job);
  std::set<decltype(Connection().route())> waiting_for_data;
  std::map<std::pair<std::uint64_t, std::int32_t>, const Process*> members;  // no receive is relayed
  for (const Connection& connection : connections) {
    if (connection.waits_for_data()) waiting_for_data.insert(connection.route());
    members[{connection.receiving->counts.communicator, connection.receiving->counts.receiver}] = connection.receiver;
  }
  std::map<std::pair<GlobalRank, GlobalRank>, StalledLink> by_ranks;
  for (const Connection& connection : connections) {
    if (!connection.holds_a_step_up() || waiting_for_data.contains(connection.route())) continue;
    const trace::ConnectionEntry& end = connection.sending->counts;
    const auto member = members.find({end.communicator, end.sender});
    const Process* sender = end.is_relayed != 0 && member != members.end() ? member->second : connection.sender;
    by_ranks.try_emplace({sender->rank, connection.receiver->rank}, StalledLink{sender, connection.receiver})
        .first->second.channels.insert(end.channel);
  }
  std::vector<StalledLink> links;
  links.reserve(by_ranks.size());
  for (auto& [ranks, link] : by_ranks) links.push_back(std::move(link));
  return links;
}

}  // namespace whyhang
