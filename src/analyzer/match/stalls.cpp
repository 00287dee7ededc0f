// Which roots must last before they are reported, and when they have lasted long enough.
#include <algorithm>

#include "analyzer/match/roots.h"
#include "analyzer/model/recovery.h"

namespace whyhang {
namespace {

// No job's own timeout is shorter.
constexpr Seconds kShortestTimeoutOfAJob = 10;

bool is_running(const Participant& participant) { return participant.process->life == Life::running; }

// What a framework's watchdog leaves behind: it aborts the communicator of a call that is overdue, and ends the
// process.
bool was_given_up(const Participant& participant) {
  return participant.is_on_device() && participant.member->state == trace::CommunicatorState::aborted &&
         participant.process->has_ended() && participant.waited() >= kShortestTimeoutOfAJob;
}

// Gloo wakes the caller before it retires the call, so a dump taken at once can show it open. The others have finished
// it, and nobody waits for anything later.
bool is_only_unretired(const Root& root) {
  if (root.kind != RootKind::no_progress || !root.bystanders.empty()) return false;
  const Participant& first = root.callers.front();
  if (first.process->life != Life::reported || first.call == nullptr || first.call->channel != nullptr) return false;
  const Communicator& communicator = *first.member->communicator;
  return communicator.traits().runs_on_host && communicator.has_all_members() &&
         std::ranges::any_of(communicator.members, [&](const Member* member) {
           const Call* call = member->collectives.at(first.call->index());
           return call != nullptr && call->progress == trace::Progress::finished;
         });
}

bool has_failed_unheeded(const Participant& participant) {
  return participant.wait == nullptr && participant.call != nullptr &&
         participant.call->progress == trace::Progress::failed;
}

// A receive may stay open on a stream of its own, and a background thread's call too, while the job trains.
bool goes_on_beside(const Participant& participant, Seconds timeout) {
  if (!participant.is_on_device() || !is_running(participant)) return false;
  if (participant.is_in_background()) return participant.process->still_for < timeout;
  const Call& latest = participant.process->calls.back();
  return participant.call->signature.operation == trace::Operation::recv && latest.member != participant.member &&
         !latest.in_background && latest.age < timeout;
}

bool may_be_caught(const Participant& participant) {
  return is_running(participant) && participant.wait != nullptr && participant.wait->may_be_caught;
}

// The main thread may yet send what such a receive waits for, unless it is held up itself.
bool is_listener(const Participant& participant, const Root& root) {
  const auto is_held_up = [&](const Participant& other) {
    return other.process == participant.process && !other.is_in_background();
  };
  return participant.is_in_background() && participant.is_in_a_transfer() &&
         participant.call->signature.operation == trace::Operation::recv &&
         std::ranges::none_of(root.callers, is_held_up);
}

// Gloo raises an error in a waiter once the peer's connections close, which the program may expect.
bool may_do_without_absent(const Participant& participant, const Root& root) {
  if (participant.is_in_background() || may_be_caught(participant)) return true;
  if (!is_running(participant) || participant.member == nullptr ||
      !participant.member->communicator->traits().raises_when_peer_closes)
    return false;
  return has_failed_unheeded(participant) || (participant.wait != nullptr && participant.wait->has_timeout) ||
         std::ranges::any_of(root.absent, [](const Participant& absent) { return absent.process->is_exiting; });
}

// Any process may take a free place in a world.
bool awaits_a_world(const Participant& participant) {
  const Creation* creation = participant.wait != nullptr ? participant.wait->creation : nullptr;
  return is_running(participant) && creation != nullptr && creation->kind == trace::CreationKind::group &&
         creation->group != nullptr && creation->group->has_whole_world;
}

}  // namespace

bool may_resolve(const Root& root) {
  const auto is_candidate = [](const Participant& participant) { return participant.process->is_candidate; };
  const bool may_be_replaced = !root.absent.empty() && std::ranges::all_of(root.absent, is_candidate) &&
                               std::ranges::count(root.job->processes, Life::running, &Process::life) != 0;
  switch (root.kind) {
    case RootKind::death: return may_be_replaced;
    case RootKind::absence:
      return may_be_replaced || std::ranges::all_of(root.callers, awaits_a_world) ||
             std::ranges::all_of(root.callers, [&](const Participant& participant) {
               return may_do_without_absent(participant, root);
             });
    case RootKind::cycle:
      return std::ranges::any_of(root.callers, [&](const Participant& participant) {
        return may_be_caught(participant) || is_listener(participant, root);
      });
    default: return false;
  }
}

// Its host has yet to answer. A host that has vanished never will, and is a cause of its own.
void set_old_snapshots_aside(Root& root) {
  const Seconds waited = root.proven ? 0 : std::max(longest_wait(root.callers), longest_wait(root.bystanders));
  const auto is_in_doubt = [&](const Participant& participant) {
    const Process& process = *participant.process;
    return !root.proven && process.outdated_for && !process.has_fallen_silent() &&
           *process.outdated_for + process.unheard_for >= waited;
  };
  root.rests_on_old_snapshots = !root.absent.empty() && std::ranges::all_of(root.absent, is_in_doubt);
  if (!root.rests_on_old_snapshots) std::erase_if(root.absent, is_in_doubt);
}

bool has_stalled(const Root& root, Seconds timeout) {
  if (is_only_unretired(root) || root.rests_on_old_snapshots) return false;
  const auto was_cut_off = [](const Participant& participant) {
    return participant.member != nullptr && has_ended_at_a_remote_error(*participant.member);
  };
  if (root.is_absence_for_good() && std::ranges::any_of(root.callers, was_cut_off)) return true;
  for (const Participants* participants : {&root.callers, &root.absent, &root.bystanders}) {
    if (std::ranges::any_of(*participants, was_given_up)) timeout = std::min(timeout, kShortestTimeoutOfAJob);
  }
  const auto has_waited = [&](const Participant& participant) {
    if (participant.process->life == Life::reported) return true;
    const bool may_be_a_retry =
        participant.wait != nullptr && participant.wait->has_timeout && !participant.is_in_background();
    if (may_be_a_retry && participant.call != nullptr && participant.process->calls.back().age >= timeout) return true;
    if (participant.wait != nullptr || participant.is_on_device())
      return participant.waited() >= timeout && !goes_on_beside(participant, timeout);
    if (participant.is_in_background() || has_failed_unheeded(participant))
      return participant.process->still_for >= timeout;
    return !participant.process->calls.empty() && participant.process->calls.back().age >= timeout;
  };
  // The clock of a rank stops with it, so then the time of those behind it counts.
  const Participants& waiters = root.kind == RootKind::busy_device ? root.absent : root.callers;
  if (std::ranges::none_of(waiters, is_running) && std::ranges::any_of(root.bystanders, has_waited)) return true;
  const auto has_failed = [](const Participant& participant) {
    return participant.process->has_ended() && !participant.process->ended_well();
  };
  const auto stays_away = [&](const Participant& participant) {
    return is_running(participant) && participant.process->quiet_for() >= timeout;
  };
  if (!waiters.empty() && std::ranges::all_of(waiters, has_failed) && std::ranges::any_of(root.absent, stays_away))
    return true;
  if (root.kind == RootKind::busy_device) return std::ranges::all_of(waiters, has_waited);
  // A cycle, or a call that nobody is missing from, has only existed since the last of them began to wait.
  const bool needs_all =
      root.kind == RootKind::cycle || (root.kind == RootKind::no_progress && waiters.front().call != nullptr);
  const auto is_still_young = [&](const Participant& participant) {
    return is_running(participant) && !has_waited(participant);
  };
  return std::ranges::any_of(waiters, has_waited) && !(needs_all && std::ranges::any_of(waiters, is_still_young));
}

}  // namespace whyhang
