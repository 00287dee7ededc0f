// Who waits for whom, across host threads, streams and the communicators of all backends.
//
//   waiter ──▶ meeting ──▶ issuer ──▶ waiter ...
//     │           │
//     └─▶ head ◀──┘
//          └─▶ waiter ...
//
// A waiter is a thread in a wait, a call at which the device stands, or a call that its process left open. A meeting is
// the collective or transfer that it waits for. That points at the members that have yet to make their call (issuers),
// and at those whose device has yet to get there (heads). An issuer points at the threads that could make the call, and
// a head at the calls that the device must pass first. In every doubt a node may go on by itself, so that what remains
// stuck is proven to be.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "analyzer/match/graph.h"
#include "analyzer/match/root.h"
#include "analyzer/model/pointer_map.h"

namespace whyhang {

class WaitGraph {
 public:
  enum class Kind : std::uint8_t { waiter, meeting, issuer, head };
  struct Meaning {
    Kind kind{};
    Participant participant;  // of a waiter or an issuer
  };

  explicit WaitGraph(const Job& job);

  const std::vector<Node>& nodes() const { return nodes_; }
  const Meaning& meaning(NodeId node) const { return meanings_[node]; }

 private:
  struct Waiter {
    NodeId node;
    std::optional<std::uint8_t> thread;  // none for a call
  };

  std::span<const Waiter> waiters_of(const Process& process) const;
  NodeId add(Meaning meaning, Node node = {});
  void add_waiters(const Process& process);
  void add_thread(const Process& process, const Thread& thread);
  void add_open_calls(const Member& member);
  void await_several(NodeId waiter, const Wait& wait);
  void add_head(const Member& member);
  void await_device(NodeId waiter, const Predecessors& behind, bool is_blocked);
  void await_teardown(NodeId waiter, const Member& member, trace::WaitKind kind);
  std::optional<NodeId> obstacle_to(const Call* call);
  NodeId head_of(const Member& member);
  void await(NodeId waiter, const Member& member, const Channel* channel, std::uint64_t index, bool is_blocked);
  NodeId meeting_with_any(const std::vector<const Member*>& peers);
  NodeId meeting_at(const Communicator& communicator, std::uint64_t index);
  NodeId issuer_of(const Member& member);
  void link_issuer(NodeId issuer, const Member& member);

  std::vector<Node> nodes_;
  std::vector<Meaning> meanings_;
  std::map<std::pair<const Communicator*, std::uint64_t>, NodeId> meetings_;
  std::unordered_map<const Member*, NodeId> issuers_;
  PointerMap<Member, NodeId> heads_;
  std::vector<Waiter> waiters_;  // process by process
  PointerMap<Process, std::uint32_t> first_waiters_;
  PointerMap<Communicator, std::uint64_t> first_unmet_;
};

}  // namespace whyhang
