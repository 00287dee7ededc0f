// Some ends are plainly a rank's own: an exception, or a signal that no launcher sends. Failing those, a rank that is
// gone is a cause only where a peer outlived it and needed it.
#include "analyzer/match/deaths.h"

#include <algorithm>
#include <csignal>
#include <map>
#include <set>
#include <tuple>

#include "analyzer/model/recovery.h"

namespace whyhang {
namespace {

bool has_met_a_failure(const Process& process) {
  const auto was_cut_off = [](const Member& member) {
    return member.error != 0 ||
           (member.state == trace::CommunicatorState::aborted && member.head.duration >= kWaitOfAHang);
  };
  return std::ranges::any_of(process.calls, &Call::is_lasting_failure) ||
         std::ranges::any_of(process.threads,
                             [](const Thread& thread) { return thread.wait && thread.wait->failed; }) ||
         std::ranges::any_of(process.members, was_cut_off);
}

bool was_part_of_a_hang(const Process& process) {
  const auto has_stood_still = [](const Thread& thread) {
    return thread.wait && thread.wait->duration >= kWaitOfAHang;
  };
  return std::ranges::any_of(process.threads, has_stood_still) ||
         std::ranges::any_of(process.members,
                             [](const Member& member) { return member.head.duration >= kWaitOfAHang; });
}

// Gloo aborts the process when a peer sends it more than it expects.
bool has_own_signal(const Process& process) {
  const int signal = process.termination.signal;
  const bool is_a_request = signal == SIGTERM || signal == SIGINT || signal == SIGHUP;
  const bool is_of_gloo = signal == SIGABRT && std::ranges::any_of(process.calls, [](const Call& call) {
                            return call.progress == trace::Progress::pending && !call.in_background;
                          });
  return signal != 0 && process.termination.sent_by_parent == 0 && !is_a_request && !is_of_gloo;
}

bool has_lost_a_call(const Member& member) {
  return std::ranges::any_of(member.collectives.calls, &Call::was_given_up) ||
         std::ranges::any_of(
             member.channels,
             [](const Channel& channel) { return std::ranges::any_of(channel.history.calls, &Call::was_given_up); }) ||
         (member.state == trace::CommunicatorState::aborted && was_replaced(member));
}

// The membership through which it has last finished a call. Null if there is none.
const Member* latest_working_member(const Process& process) {
  const auto call =
      std::ranges::find(process.calls.rbegin(), process.calls.rend(), trace::Progress::finished, &Call::progress);
  return call == process.calls.rend() ? nullptr : call->member;
}

// Where groups are known, another group of the same world is only what a rank cleans up with.
bool is_outside_of(const Process& gone, const Member& member) {
  if (member.group != nullptr) return std::ranges::count(gone.groups, member.group->world, &ProcessGroup::world) == 0;
  return std::ranges::count(gone.members, member.communicator, &Member::communicator) == 0;
}

bool was_ended(const Process& process) { return process.termination.sent_by_parent != 0; }

bool has_given_up(const Process& process) {
  constexpr int kStatusAfterASignal = 128;
  return process.life == Life::exited && !process.ended_well() && process.exit_status < kStatusAfterASignal &&
         !was_ended(process);
}

std::vector<const Process*> find_plain_deaths(const Job& job, const std::set<const Process*>& left_behind) {
  std::vector<const Process*> dead;
  for (const Process& process : job.processes) {
    const bool is_plain =
        fatal_exception_of(process) != nullptr || (has_own_signal(process) && !was_part_of_a_hang(process));
    if (is_plain && !has_met_a_failure(process) && !left_behind.contains(&process)) dead.push_back(&process);
  }
  // Where the launcher has ended the others, the one that exited by itself is why.
  if (dead.empty() && std::ranges::any_of(job.processes, was_ended) &&
      std::ranges::count_if(job.processes, has_given_up) == 1) {
    const Process& first = *std::ranges::find_if(job.processes, has_given_up);
    if (!has_met_a_failure(first) && !was_part_of_a_hang(first) &&
        std::ranges::none_of(first.exceptions, &Exception::uncaught))
      dead.push_back(&first);
  }
  // Someone who kills a whole job does so for a reason, and that may be a rank that had raised and never got out.
  const auto was_killed = [](const Process& process) {
    return process.termination.signal == SIGKILL && process.termination.out_of_memory == 0;
  };
  const auto is_left = [&](const Process& process) {
    return !was_killed(process) && (!process.has_ended() || process.ended_well() || has_met_a_failure(process) ||
                                    process.termination.sent_by_parent != 0);
  };
  if (std::ranges::none_of(job.processes, is_left))
    std::erase_if(
        dead, [&](const Process* process) { return was_killed(*process) && fatal_exception_of(*process) == nullptr; });
  return dead;
}

bool has_remote_error(const Participant& participant) {
  return participant.member != nullptr && participant.member->error == kRemoteError;
}

bool has_outlived(const Participant& waiter, const Process& gone) {
  if (waiter.process == &gone) return false;
  // The launcher ends ranks because another has ended, and they may have been stuck until then.
  const Seconds quiet = gone.quiet_for();
  if (waiter.waited() >= kWaitOfAHang) return quiet < waiter.waited() / 2;
  if (gone.termination.sent_by_parent != 0) return false;
  // A dead link can give a remote error too, and whoever then ends the job does so with a signal.
  if (has_remote_error(waiter) && has_given_up(gone)) return true;
  const bool has_failed = (waiter.wait != nullptr && waiter.wait->failed) ||
                          (waiter.call != nullptr && waiter.call->progress == trace::Progress::failed);
  const bool is_lasting =
      waiter.is_on_device() ? waiter.member->head.lasting : waiter.wait != nullptr && waiter.wait->lasting;
  return has_failed || (waiter.process->life == Life::running && is_lasting);
}

std::vector<const Process*> find_missed_deaths(const Job& job, const WaitGraph& graph,
                                               const std::set<const Process*>& left_behind) {
  std::set<const Process*> suspects;
  for (const Process& process : job.processes) {
    if (process.has_ended() && !process.ended_well() && process.termination.was_stopped == 0 &&
        !has_met_a_failure(process) && !was_part_of_a_hang(process) && !left_behind.contains(&process))
      suspects.insert(&process);
  }
  if (suspects.empty()) return {};

  // Each meeting needs one waiter to stand for it: the one that has failed, or else is alive, or else has waited
  // longest.
  std::map<NodeId, const Participant*> best_waiters;
  const auto weight = [](const Participant& participant) {
    return std::tuple((participant.wait != nullptr && participant.wait->failed) || has_remote_error(participant),
                      participant.process->life == Life::running, participant.waited());
  };
  for (NodeId node = 0; node < graph.nodes().size(); ++node) {
    const Participant& waiter = graph.meaning(node).participant;
    if (graph.meaning(node).kind != WaitGraph::Kind::waiter || waiter.member == nullptr) continue;
    for (const NodeId meeting : graph.nodes()[node].edges) {
      if (graph.meaning(meeting).kind != WaitGraph::Kind::meeting) continue;
      const Participant*& best_waiter = best_waiters.try_emplace(meeting, &waiter).first->second;
      if (weight(waiter) > weight(*best_waiter)) best_waiter = &waiter;
    }
  }
  std::set<const Process*> absent;
  std::set<const Process*> present;
  for (const auto& [meeting, best_waiter] : best_waiters) {
    const auto consider = [&, waiter = best_waiter](const Process* process, std::set<const Process*>& found) {
      if (suspects.contains(process) && has_outlived(*waiter, *process)) found.insert(process);
    };
    const Node& node = graph.nodes()[meeting];
    const auto is_suspect = [&](NodeId missing) {
      return suspects.contains(graph.meaning(missing).participant.process);
    };
    if (node.needs == Needs::any && !std::ranges::all_of(node.edges, is_suspect)) continue;
    for (const NodeId missing : node.edges) consider(graph.meaning(missing).participant.process, absent);
    if (!node.edges.empty() || best_waiter->call == nullptr || best_waiter->call->progress == trace::Progress::finished)
      continue;
    const Channel* channel = best_waiter->call->channel;
    for (const Member* member : best_waiter->member->communicator->members) {
      if (channel == nullptr || channel->peer == member->place) consider(member->process, present);
    }
  }
  // One of them may have died because of a rank that it was waiting for in turn.
  for (const auto& [meeting, best_waiter] : best_waiters) {
    for (const NodeId missing :
         absent.contains(best_waiter->process) ? graph.nodes()[meeting].edges : std::vector<NodeId>{}) {
      const Process* process = graph.meaning(missing).participant.process;
      if (suspects.contains(process) && process->termination.sent_by_parent == 0) absent.insert(process);
    }
  }
  const std::set<const Process*>& dead = absent.empty() ? present : absent;
  return {dead.begin(), dead.end()};
}

}  // namespace

std::set<const Process*> find_left_behind(const Job& job) {
  const auto is_gone = [](const Member* member) {
    return member->process->has_ended() && !member->process->ended_well();
  };
  std::set<const Process*> left_behind;
  for (const Communicator& communicator : job.communicators) {
    if (std::ranges::none_of(communicator.members, is_gone)) continue;
    std::map<const Communicator*, const Member*> regrouped;
    for (const Member* peer : communicator.members) {
      if (const Member* latest = has_lost_a_call(*peer) ? latest_working_member(*peer->process) : nullptr)
        regrouped.try_emplace(latest->communicator, latest);
    }
    for (const Member* member : communicator.members) {
      const auto does_without_it = [&](const auto& group) { return is_outside_of(*member->process, *group.second); };
      if (is_gone(member) && std::ranges::any_of(regrouped, does_without_it)) left_behind.insert(member->process);
    }
  }
  return left_behind;
}

const Exception* fatal_exception_of(const Process& process) {
  if (process.ended_well()) return nullptr;
  const Exception* fatal = nullptr;
  const std::uint64_t last_call = process.calls.empty() ? 0 : process.calls.back().order;
  for (const Exception& exception : process.exceptions) {
    // multiprocessing catches what its target raises, and exits.
    const bool is_last_word = process.life == Life::exited && process.exit_status == 1 && exception.raises > 0 &&
                              exception.latest_order >= last_call;
    if (exception.uncaught ||
        (is_last_word && (fatal == nullptr || (!fatal->uncaught && exception.latest_order >= fatal->latest_order))))
      fatal = &exception;
  }
  return fatal != nullptr && fatal->cause == trace::ExceptionCause::own ? fatal : nullptr;
}

std::vector<const Process*> find_first_deaths(const Job& job, const WaitGraph& graph) {
  const std::set<const Process*> left_behind = find_left_behind(job);
  std::vector<const Process*> dead = find_plain_deaths(job, left_behind);
  if (dead.empty()) dead = find_missed_deaths(job, graph, left_behind);
  std::ranges::sort(dead, {}, &Process::rank);
  return dead;
}

}  // namespace whyhang
