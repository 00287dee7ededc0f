#include "analyzer/match/wait_graph.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <ranges>

#include "analyzer/match/deaths.h"
#include "analyzer/match/transfers.h"
#include "analyzer/model/recovery.h"

namespace whyhang {
namespace {

using trace::Operation;

// In a rooted collective it depends on the algorithm whom a member needs, unless it is the root and collects.
bool needs_every_member(const Member& member, const Call* call) {
  if (member.communicator->size == 2 || member.communicator->is_forming) return true;
  if (call == nullptr) return false;
  const bool is_root = MemberRank{call->signature.peer} == member.place;
  switch (call->signature.operation) {
    case Operation::unknown:
    case Operation::broadcast: return false;
    case Operation::reduce:
    case Operation::gather:
    case Operation::scatter: return is_root;
    default: return true;
  }
}

// The others in a broadcast or scatter are sure to need the root.
const Member* absent_source(const Member& member, const Call* call) {
  if (call == nullptr) return nullptr;
  const Operation operation = call->signature.operation;
  if (operation != Operation::broadcast && operation != Operation::scatter) return nullptr;
  const Member* root = member.communicator->member_at(MemberRank{call->signature.peer});
  return root != nullptr && root->issued() <= call->index() && root->process->life != Life::unrecorded ? root : nullptr;
}

bool is_unfinished(const Call& call) { return call.progress == trace::Progress::pending || call.is_lasting_failure(); }

// The wait at the end of backward is for the first of the model's calls that has not finished.
const Call* first_unfinished_call(const Replica* replica) {
  if (replica == nullptr || replica->member == nullptr) return nullptr;
  const auto& calls = replica->member->collectives.calls;
  const auto found =
      std::ranges::find_if(calls, [&](const Call* call) { return call->replica == replica && is_unfinished(*call); });
  return found == calls.end() ? nullptr : *found;
}

// NCCL's proxy works on a call as soon as it is made. So it can find a peer gone, and the process end at that, while
// the device still has earlier work of its own.
bool waits_for_peers(const Member& member) {
  const Head& head = member.head;
  return std::ranges::all_of(head.calls, [](const Call* call) { return call->stage == Stage::running; }) ||
         (has_ended_at_a_remote_error(member) && head.behind.empty() && head.duration < kWaitOfAHang);
}

// NCCL can leave what such a call sends in a buffer, and go on without the peer.
bool only_sends(const Call& call) {
  const bool is_root = MemberRank{call.signature.peer} == call.member->place;
  switch (call.signature.operation) {
    case Operation::send: return true;
    case Operation::broadcast:
    case Operation::scatter: return is_root;
    case Operation::reduce:
    case Operation::gather: return !is_root;
    default: return false;
  }
}

// Markers bracket a whole launch. That it has not ended shows a call to be stuck only if nothing else is in it.
bool runs_alone(const Call& call) {
  const auto runs_beside = [&](const Call* other) { return other != &call && other->stage == Stage::running; };
  return !call.replayed && std::ranges::none_of(call.member->process->members, [&](const Member& member) {
    return member.rank == call.member->rank && std::ranges::any_of(member.head.calls, runs_beside);
  });
}

// NCCL's first transfer with a peer blocks the host until that peer has come to connect. Some collectives make the same
// connections, and so may a communicator that shares them, but then the call returns at once.
bool is_connecting(const Wait& wait) {
  constexpr Seconds kLongestEnqueue = 2;
  const auto connects_peers = [](const Call* call) {
    const Operation operation = call->signature.operation;
    return operation == Operation::all_to_all || operation == Operation::gather || operation == Operation::scatter;
  };
  return wait.channel != nullptr && wait.index == 0 && wait.duration >= kLongestEnqueue &&
         std::ranges::none_of(wait.member->collectives.calls, connects_peers);
}

// Under MPI another thread may send to its own rank, as it does to stop a listener.
bool may_get_own_message(const Member& member, const Channel& channel, const Wait* wait) {
  const auto is_alone = [&](const Thread& thread) {
    return thread.wait && &*thread.wait == wait && thread.only_python_thread;
  };
  return !channel.peer && member.communicator->traits().tells_what_wildcards_took &&
         member.is_used_by(trace::kPassingThreadSlot) && std::ranges::none_of(member.process->threads, is_alone);
}

bool leads_to_a_rank(const std::vector<Node>& nodes, NodeId waiter) {
  return std::ranges::any_of(nodes[waiter].edges, [&](NodeId meeting) { return !nodes[meeting].edges.empty(); });
}

}  // namespace

WaitGraph::WaitGraph(const Job& job) {
  for (const Communicator& communicator : job.communicators) {
    std::uint64_t& first_unmet = first_unmet_[&communicator] = std::numeric_limits<std::uint64_t>::max();
    for (const Member* member : communicator.members) {
      if (member->process->life != Life::unrecorded) first_unmet = std::min(first_unmet, member->issued());
    }
  }
  constexpr std::size_t kUsualNodesOfARank = 8;
  nodes_.reserve(job.processes.size() * kUsualNodesOfARank);
  meanings_.reserve(nodes_.capacity());
  for (const Process& process : job.processes) add_waiters(process);
  for (NodeId node = 0; node < nodes_.size(); ++node) {
    if (meanings_[node].kind == Kind::issuer) link_issuer(node, *meanings_[node].participant.member);
  }
}

std::span<const WaitGraph::Waiter> WaitGraph::waiters_of(const Process& process) const {
  const std::uint32_t* first = first_waiters_.find(&process);
  const std::span rest = std::span(waiters_).subspan(first != nullptr ? *first : waiters_.size());
  return {rest.begin(), std::ranges::find_if(rest, [&](const Waiter& waiter) {
            return meanings_[waiter.node].participant.process != &process;
          })};
}

NodeId WaitGraph::add(Meaning meaning, Node node) {
  meanings_.push_back(meaning);
  nodes_.push_back(std::move(node));
  return nodes_.size() - 1;
}

void WaitGraph::add_waiters(const Process& process) {
  if (process.life == Life::unrecorded) return;
  first_waiters_[&process] = waiters_.size();
  const bool waits_in_a_call = std::ranges::any_of(process.threads, [](const Thread& thread) {
    return thread.wait && !thread.wait->in_background &&
           (thread.wait->kind == trace::WaitKind::call || thread.wait->kind == trace::WaitKind::creation ||
            first_unfinished_call(thread.wait->replica) != nullptr);
  });
  for (const Member& member : process.members) {
    if (member.head.calls.empty() && !waits_in_a_call && !member.communicator->is_forming) add_open_calls(member);
  }
  // Calls that wait for peers come first: a wait for the device with no known cause is put down to earlier nodes.
  for (const bool awaits_peers : {true, false}) {
    for (const Member& member : process.members) {
      if (!member.head.calls.empty() && waits_for_peers(member) == awaits_peers) add_head(member);
    }
  }
  for (const Thread& thread : process.threads) {
    if (thread.wait) add_thread(process, thread);
  }
}

void WaitGraph::add_thread(const Process& process, const Thread& thread) {
  const Wait& wait = *thread.wait;
  Participant participant{&process, wait.member, nullptr, &wait};
  if (wait.kind == trace::WaitKind::buckets) {
    participant.call = first_unfinished_call(wait.replica);
    participant.member = participant.call == nullptr ? nullptr : participant.call->member;
  } else if (wait.member != nullptr && !participant.is_in_teardown()) {
    participant.call = (wait.channel != nullptr ? wait.channel->history : wait.member->collectives).at(wait.index);
  }
  const NodeId node = add({Kind::waiter, participant});
  if (wait.kind == trace::WaitKind::device) {
    await_device(node, wait.behind, wait.lasting);
  } else if (participant.is_in_teardown() && participant.member != nullptr) {
    await_teardown(node, *participant.member, wait.kind);
  } else if (wait.kind == trace::WaitKind::enqueue && participant.member != nullptr &&
             !participant.member->head.calls.empty()) {
    await_device(node, {participant.member}, false);  // the queue of launches is full
  } else if (!wait.calls.empty()) {
    await_several(node, wait);
  } else if (participant.member != nullptr) {
    const bool unfinished = participant.call == nullptr || participant.call->progress != trace::Progress::finished;
    await(node, *participant.member, wait.channel, participant.call != nullptr ? participant.call->index() : wait.index,
          (wait.kind != trace::WaitKind::enqueue || is_connecting(wait)) && wait.lasting && !wait.has_timeout &&
              unfinished);
  }
  waiters_.push_back({node, thread.slot});
}

// Of a wait for all, only the calls that lack somebody count, and it shows in the first of them. That it lasts shows
// only that some call is unfinished. A call that only sends may have ended without its peer, so it counts only where
// nothing else can be the reason.
void WaitGraph::await_several(NodeId waiter, const Wait& wait) {
  const auto lacks_somebody = [&](const Call* call) {
    if (call->channel == nullptr) return call->index() >= first_unmet_[call->member->communicator];
    return !awaited_peers(*call->member, *call->channel, call->index()).value_or(std::vector<const Member*>{}).empty();
  };
  const auto may_have_ended = [](const Call* call) { return only_sends(*call); };
  std::vector<const Call*> calls;
  std::ranges::copy_if(wait.calls, std::back_inserter(calls),
                       [&](const Call* call) { return wait.needs_any || lacks_somebody(call); });
  Node whole{Needs::all, {}};
  if (wait.needs_any || std::ranges::all_of(calls, may_have_ended)) {
    whole.needs = calls.size() == wait.calls.size() ? Needs::any : Needs::nothing;
  } else {
    std::erase_if(calls, may_have_ended);
  }
  if (calls.empty()) calls.push_back(wait.calls.front());
  for (const Call* call : std::views::reverse(calls)) {
    meanings_[waiter].participant.member = call->member;
    meanings_[waiter].participant.call = call;
    await(waiter, *call->member, call->channel, call->index(), wait.lasting && !wait.has_timeout);
    if (nodes_[waiter].needs == Needs::nothing) whole.needs = Needs::nothing;
    whole.edges.push_back(nodes_[waiter].edges.front());
  }
  nodes_[waiter] = std::move(whole);
}

// NCCL starts a launch only when all its streams have reached it.
void WaitGraph::add_head(const Member& member) {
  const Head& head = member.head;
  const bool awaits_peers = waits_for_peers(member);
  for (const Call* call : head.calls) {
    if (!awaits_peers && call->stage == Stage::running) continue;
    const NodeId node = add({Kind::waiter, {member.process, &member, call}});
    if (awaits_peers) {
      await(node, member, call->channel, call->index(),
            (head.lasting || has_ended_at_a_remote_error(member)) && (!only_sends(*call) || runs_alone(*call)));
      waiters_.push_back({node, std::nullopt});
    } else {
      await_device(node, head.behind, head.lasting);
    }
    const NodeId head_node = head_of(member);
    nodes_[head_node].edges.push_back(node);
    if (!awaits_peers) break;
  }
}

// Not every order between streams is recorded. So a wait with no known cause points at the process's other open calls,
// and only if it has none is the device itself the end of the chain.
void WaitGraph::await_device(NodeId waiter, const Predecessors& behind, bool is_blocked) {
  Node node{is_blocked ? Needs::all : Needs::nothing, {}};
  for (const Member* member : behind) {
    if (!member->head.calls.empty()) node.edges.push_back(head_of(*member));
  }
  if (node.edges.empty()) {
    node.needs = Needs::nothing;
    for (const Waiter& other : waiters_of(*meanings_[waiter].participant.process)) {
      if (!other.thread) node.edges.push_back(other.node);
    }
  }
  nodes_[waiter] = std::move(node);
}

// NCCL waits for the work on the device, then for the graphs, and then perhaps for the members on the same host.
void WaitGraph::await_teardown(NodeId waiter, const Member& member, trace::WaitKind kind) {
  await_device(waiter, {&member}, false);
  const bool is_collective = kind == trace::WaitKind::finalize || kind == trace::WaitKind::destroy;
  if (!nodes_[waiter].edges.empty() || member.live_graph || !is_collective) return;
  Node meeting{Needs::nothing, {}};
  for (const Member* peer : member.communicator->members) {
    const Process& process = *peer->process;
    const bool has_left = process.life == Life::exited || process.life == Life::unrecorded;
    if (peer->state == trace::CommunicatorState::open && &process != member.process && !has_left &&
        process.host == member.process->host)
      meeting.edges.push_back(issuer_of(*peer));
  }
  if (meeting.edges.empty()) return;
  const NodeId added = add({Kind::meeting, {}}, std::move(meeting));
  nodes_[waiter].edges.push_back(added);
}

// For a call that has been made: what keeps the device from starting it.
std::optional<NodeId> WaitGraph::obstacle_to(const Call* call) {
  if (call == nullptr || call->progress != trace::Progress::unknown) return std::nullopt;
  const Head& head = call->member->head;
  if (head.calls.empty() || (call->stage != Stage::unknown && waits_for_peers(*call->member))) return std::nullopt;
  return head_of(*call->member);
}

NodeId WaitGraph::head_of(const Member& member) {
  const auto [known, is_new] = heads_.try_emplace(&member);
  if (is_new) known = add({Kind::head, {member.process, &member}}, {Needs::all, {}});
  return known;
}

// Nobody is seen to wait for these, since the wait is on the device, in a future or in a polling loop.
void WaitGraph::add_open_calls(const Member& member) {
  if (member.process->life == Life::reported) return;  // a dump says itself which calls are unfinished
  // An abort gives its open calls up, unless it is only how a job that ends well cleans up.
  const bool is_aborted = member.state == trace::CommunicatorState::aborted;
  if (is_aborted && (!member.process->ended_well() || was_replaced(member))) return;
  const auto add_open = [&](const Channel* channel, const CallHistory& history, std::uint64_t index) {
    const Call* call = history.at(index);
    // NCCL may finish a small send, or its part of a rooted collective, without the peers.
    const bool is_past = call != nullptr && call->progress == trace::Progress::finished && !member.process->has_ended();
    if (is_past || (call != nullptr ? call->was_given_up : member.has_failed_call)) return;
    const NodeId node = add({Kind::waiter, {member.process, &member, call}});
    waiters_.push_back({node, std::nullopt});
    await(node, member, channel, index, has_ended_at_a_remote_error(member));
  };
  const std::uint64_t first_unmet = first_unmet_[member.communicator];
  if (member.issued() > first_unmet) add_open(nullptr, member.collectives, first_unmet);
  if (member.communicator->traits().may_leave_transfers_open) return;
  for (const Channel& channel : member.channels) {
    const auto is_unmet = [&](const Call* call) {
      const auto peers = awaited_peers(member, channel, call->index());
      return peers && !peers->empty();
    };
    const auto unmet = std::ranges::partition_point(channel.history.calls, std::not_fn(is_unmet));
    if (unmet != channel.history.calls.end()) add_open(&channel, channel.history, (*unmet)->index());
  }
}

void WaitGraph::await(NodeId waiter, const Member& member, const Channel* channel, std::uint64_t index,
                      bool is_blocked) {
  const Call* call = meanings_[waiter].participant.call;
  const Member* source = absent_source(member, call);
  NodeId meeting = 0;
  if (channel != nullptr) {
    meeting = meeting_with_any(awaited_peers(member, *channel, index).value_or(std::vector<const Member*>{}));
    if (const auto obstacle = obstacle_to(counterpart_of(member, *channel, index)))
      nodes_[meeting].edges.push_back(*obstacle);
    if (may_get_own_message(member, *channel, meanings_[waiter].participant.wait))
      nodes_[meeting].needs = Needs::nothing;
  } else if (source != nullptr && is_blocked) {
    meeting = meeting_with_any({source});
  } else {
    meeting = meeting_at(*member.communicator, index);
    is_blocked = is_blocked && needs_every_member(member, call);
  }
  nodes_[waiter] = {is_blocked ? Needs::all : Needs::nothing, {meeting}};
}

NodeId WaitGraph::meeting_with_any(const std::vector<const Member*>& peers) {
  Node meeting{Needs::any, {}};
  for (const Member* peer : peers) meeting.edges.push_back(issuer_of(*peer));
  return add({Kind::meeting, {}}, std::move(meeting));
}

NodeId WaitGraph::meeting_at(const Communicator& communicator, std::uint64_t index) {
  const auto known = meetings_.find({&communicator, index});
  if (known != meetings_.end()) return known->second;
  Node meeting{Needs::all, {}};
  for (const Member* member : communicator.members) {
    if (member->process->life == Life::unrecorded) continue;
    const std::optional<NodeId> missing =
        member->issued() <= index ? issuer_of(*member) : obstacle_to(member->collectives.at(index));
    if (missing) meeting.edges.push_back(*missing);
  }
  return meetings_[{&communicator, index}] = add({Kind::meeting, {}}, std::move(meeting));
}

NodeId WaitGraph::issuer_of(const Member& member) {
  const auto [known, is_new] = issuers_.try_emplace(&member);
  if (is_new) known->second = add({Kind::issuer, {member.process, &member}});
  return known->second;
}

// The call could come from the threads that have used the communicator. If none has, or one that has is gone, it could
// come from any Python thread, and only a process with a single one is sure to be blocked.
void WaitGraph::link_issuer(NodeId issuer, const Member& member) {
  const Process& process = *member.process;
  const bool has_closed = member.state == trace::CommunicatorState::closed && process.life != Life::exited;
  if (process.ended_well() || (has_closed && member.communicator->traits().close_is_final)) {
    nodes_[issuer].needs = Needs::impossible;
    return;
  }
  bool users_are_known = member.users != 0 && !member.is_used_by(trace::kPassingThreadSlot);
  bool a_user_is_busy = false;
  bool has_single_thread = false;
  for (const Thread& thread : process.threads) {
    has_single_thread = has_single_thread || (thread.wait && thread.only_python_thread);
    if (!member.is_used_by(thread.slot)) continue;
    users_are_known = users_are_known && (thread.alive || thread.wait);
    a_user_is_busy = a_user_is_busy || (thread.alive && !thread.wait);
  }

  Node& node = nodes_[issuer];
  node.needs = !a_user_is_busy && (users_are_known || has_single_thread) ? Needs::any : Needs::nothing;
  for (const Waiter& waiter : waiters_of(process)) {
    // No call comes from a member that has been closed, however its teardown ends.
    if (member.state == trace::CommunicatorState::closed && meanings_[waiter.node].participant.is_in_teardown())
      continue;
    const bool could_call = !users_are_known && !meanings_[waiter.node].participant.is_in_background();
    const bool holds_it_up = waiter.thread ? !a_user_is_busy && (could_call || member.is_used_by(*waiter.thread))
                                           : node.needs == Needs::nothing && leads_to_a_rank(nodes_, waiter.node);
    if (holds_it_up) node.edges.push_back(waiter.node);
  }
}

}  // namespace whyhang
