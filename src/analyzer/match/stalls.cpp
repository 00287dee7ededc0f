// Which roots must last before they are reported, and when they have lasted long enough.
#include <algorithm>

#include "analyzer/match/roots.h"
#include "analyzer/model/recovery.h"

namespace whyhang {
namespace {

// No job's own timeout is shorter.
constexpr Seconds kShortestTimeoutOfAJob = 10;

bool is_running(const Party& party) { return party.process->life == Life::running; }

// What a framework's watchdog leaves behind: it aborts the communicator of a call that is overdue, and ends the
// process.
bool was_given_up(const Party& party) {
  return party.is_on_device() && party.member->state == trace::CommunicatorState::aborted &&
         party.process->has_ended() && party.waited() >= kShortestTimeoutOfAJob;
}

// Gloo wakes the caller before it retires the call, so a dump taken at once can show it open. The others have finished
// it, and nobody waits for anything later.
bool is_only_unretired(const Root& root) {
  if (root.kind != RootKind::no_progress || !root.bystanders.empty()) return false;
  const Party& first = root.callers.front();
  if (first.process->life != Life::reported || first.call == nullptr || first.call->channel != nullptr) return false;
  const Communicator& communicator = *first.member->communicator;
  return communicator.backend == trace::Backend::gloo && communicator.has_all_members() &&
         std::ranges::any_of(communicator.members, [&](const Member* member) {
           const Call* call = member->collectives.at(first.call->index());
           return call != nullptr && call->progress == trace::Progress::finished;
         });
}

bool has_failed_unheeded(const Party& party) {
  return party.wait == nullptr && party.call != nullptr && party.call->progress == trace::Progress::failed;
}

// A receive may stay open on a stream of its own, and a background thread's call too, while the job trains.
bool goes_on_beside(const Party& party, Seconds timeout) {
  if (!party.is_on_device() || !is_running(party)) return false;
  if (party.is_in_background()) return party.process->still_for < timeout;
  const Call& latest = party.process->calls.back();
  return party.call->signature.operation == trace::Operation::recv && latest.member != party.member &&
         !latest.in_background && latest.age < timeout;
}

bool may_be_caught(const Party& party) {
  return is_running(party) && party.wait != nullptr && party.wait->may_be_caught;
}

// The main thread may yet send what such a receive waits for, unless it is held up itself.
bool is_listener(const Party& party, const Root& root) {
  const auto is_held_up = [&](const Party& other) {
    return other.process == party.process && !other.is_in_background();
  };
  return party.is_in_background() && party.is_in_a_transfer() &&
         party.call->signature.operation == trace::Operation::recv && std::ranges::none_of(root.callers, is_held_up);
}

// Gloo raises an error in a waiter once the peer's connections close, which the program may expect.
bool may_do_without_absent(const Party& party, const Root& root) {
  if (party.is_in_background() || may_be_caught(party)) return true;
  if (!is_running(party) || party.member == nullptr || party.member->communicator->backend != trace::Backend::gloo)
    return false;
  return has_failed_unheeded(party) || (party.wait != nullptr && party.wait->has_timeout) ||
         std::ranges::any_of(root.absent, [](const Party& absent) { return absent.process->is_exiting; });
}

// Any process may take a free place in a world.
bool awaits_a_world(const Party& party) {
  const Creation* creation = party.wait != nullptr ? party.wait->creation : nullptr;
  return is_running(party) && creation != nullptr && creation->kind == trace::CreationKind::group &&
         creation->group != nullptr && creation->group->has_whole_world;
}

}  // namespace

bool may_resolve(const Root& root) {
  const auto is_candidate = [](const Party& party) { return party.process->is_candidate; };
  const bool may_be_replaced = !root.absent.empty() && std::ranges::all_of(root.absent, is_candidate) &&
                               std::ranges::count(root.job->processes, Life::running, &Process::life) != 0;
  switch (root.kind) {
    case RootKind::death: return may_be_replaced;
    case RootKind::absence:
      return may_be_replaced || std::ranges::all_of(root.callers, awaits_a_world) ||
             std::ranges::all_of(root.callers, [&](const Party& party) { return may_do_without_absent(party, root); });
    case RootKind::cycle:
      return std::ranges::any_of(root.callers,
                                 [&](const Party& party) { return may_be_caught(party) || is_listener(party, root); });
    default: return false;
  }
}

bool has_stalled(const Root& root, Seconds timeout) {
  if (is_only_unretired(root)) return false;
  const auto was_cut_off = [](const Party& party) {
    return party.member != nullptr && has_ended_at_a_remote_error(*party.member);
  };
  if (root.is_absence_for_good() && std::ranges::any_of(root.callers, was_cut_off)) return true;
  for (const Parties* parties : {&root.callers, &root.absent, &root.bystanders}) {
    if (std::ranges::any_of(*parties, was_given_up)) timeout = std::min(timeout, kShortestTimeoutOfAJob);
  }
  const auto has_waited = [&](const Party& party) {
    if (party.process->life == Life::reported) return true;
    const bool may_be_a_retry = party.wait != nullptr && party.wait->has_timeout && !party.is_in_background();
    if (may_be_a_retry && party.call != nullptr && party.process->calls.back().age >= timeout) return true;
    if (party.wait != nullptr || party.is_on_device())
      return party.waited() >= timeout && !goes_on_beside(party, timeout);
    if (party.is_in_background() || has_failed_unheeded(party)) return party.process->still_for >= timeout;
    return !party.process->calls.empty() && party.process->calls.back().age >= timeout;
  };
  // The clock of a rank stops with it, so then the time of those behind it counts.
  const Parties& waiters = root.kind == RootKind::busy_device ? root.absent : root.callers;
  if (std::ranges::none_of(waiters, is_running) && std::ranges::any_of(root.bystanders, has_waited)) return true;
  const auto has_failed = [](const Party& party) { return party.process->has_ended() && !party.process->ended_well(); };
  const auto stays_away = [&](const Party& party) {
    return is_running(party) && party.process->quiet_for() >= timeout;
  };
  if (!waiters.empty() && std::ranges::all_of(waiters, has_failed) && std::ranges::any_of(root.absent, stays_away))
    return true;
  if (root.kind == RootKind::busy_device) return std::ranges::all_of(waiters, has_waited);
  // A cycle, or a call that nobody is missing from, has only existed since the last of them began to wait.
  const bool needs_all =
      root.kind == RootKind::cycle || (root.kind == RootKind::no_progress && waiters.front().call != nullptr);
  const auto is_still_young = [&](const Party& party) { return is_running(party) && !has_waited(party); };
  return std::ranges::any_of(waiters, has_waited) && !(needs_all && std::ranges::any_of(waiters, is_still_young));
}

}  // namespace whyhang
