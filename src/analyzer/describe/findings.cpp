#include "analyzer/describe/findings.h"

#include <algorithm>
#include <ranges>
#include <span>

#include "analyzer/describe/phrases.h"
#include "analyzer/flow/site_order.h"
#include "analyzer/match/deaths.h"

namespace whyhang {
namespace {

bool has_failed(const Participant& participant) {
  if (participant.call != nullptr && participant.call->progress == trace::Progress::failed) return true;
  return (participant.wait != nullptr && participant.wait->failed) ||
         (participant.process->life == Life::exited && !participant.process->ended_well());
}

// Over NCCL the line of the call is behind the host, which stands wherever it next needed the device.
void add_host(Finding& finding, const Participant& participant) {
  for (const Thread& thread : participant.process->threads) {
    const bool is_elsewhere =
        thread.wait && thread.wait->kind == trace::WaitKind::device && thread.wait->site != participant.site();
    if (is_elsewhere)
      add_location(finding, {.role = Role::waiting, .label = "the host waits here for the GPU", .is_host_wait = true},
                   thread.wait->site, *participant.process, participant.rank());
  }
}

bool is_over(const Participant& participant) {
  return participant.process->ended_well() ||
         (participant.call != nullptr && participant.call->progress == trace::Progress::finished);
}

bool is_at(const Finding& finding, const Location& location, Role role, const Site* site, GlobalRank rank) {
  const Site known = site != nullptr ? *site : Site{};
  return location.line == known.line && location.role == role && location.file == known.file &&
         finding.culprit_ranks.contains(*location.ranks.begin()) == finding.culprit_ranks.contains(rank);
}

// A location of several ranks keeps only the host, and only if they share it.
void add_rank(Location& location, GlobalRank rank, const std::string& host) {
  const std::size_t before = location.ranks.size();
  location.ranks.insert(location.ranks.end(), rank);
  if (location.ranks.size() == before) return;
  location.pid = 0;
  if (location.host != host) location.host.clear();
}

// In a pipeline or a ring each rank has a peer of its own, and a location for each would push out all the others.
void add_call(Finding& finding, Role role, const Participant& participant) {
  constexpr std::ptrdiff_t kMaxPeersAtALine = 2;
  std::string label = name_call(participant);
  if (participant.is_in_a_transfer()) {
    const std::string start =
        participant.call->signature.operation == trace::Operation::send ? "send to " : "recv from ";
    const std::string folded = start + "various ranks";
    const auto is_for_another_peer = [&](const Location& location) {
      return location.label != label && location.label.starts_with(start) &&
             is_at(finding, location, role, participant.site(), participant.rank());
    };
    std::vector<Location>& locations = finding.locations;
    const auto first = std::ranges::find_if(locations, is_for_another_peer);
    if (first != locations.end() &&
        (first->label == folded || std::ranges::count_if(locations, is_for_another_peer) >= kMaxPeersAtALine)) {
      for (const Location& other : std::span(first + 1, locations.end())) {
        for (const GlobalRank rank : is_for_another_peer(other) ? other.ranks : Ranks{})
          add_rank(*first, rank, other.host);
      }
      locations.erase(std::remove_if(first + 1, locations.end(), is_for_another_peer), locations.end());
      label = first->label = folded;
    }
  }
  add_location(finding, role, participant.site(), *participant.process, participant.rank(), label);
}

void add_callers(Finding& finding, const Participant& participant, const Site* site) {
  constexpr int kMaxCallers = 2;
  for (int depth = 0; depth < kMaxCallers && site != nullptr && site->caller != nullptr; site = site->caller, ++depth) {
    const bool only_starts_main = site->caller->function == "<module>" && site->function == "main";
    if (only_starts_main) break;
    const bool is_on_the_same_line = site->caller->line == site->line && site->caller->file == site->file;
    if (is_on_the_same_line) continue;
    const std::string callee(site->function);
    add_location(finding, {.role = Role::caller, .label = "calls " + callee, .callee = callee}, site->caller,
                 *participant.process, participant.rank());
  }
}

// For a rank that has made no call here, where it was last known to be.
const Site* latest_site_of(const Participant& participant) {
  const Process& process = *participant.process;
  if (participant.site() != nullptr) return participant.site();
  return !process.calls.empty()    ? process.calls.back().site
         : !process.groups.empty() ? process.groups.back().site
                                   : nullptr;
}

}  // namespace

void add_location(Finding& finding, Location location, const Site* site, const Process& process, GlobalRank rank) {
  std::vector<Location>& locations = finding.locations;
  const auto same = std::ranges::find_if(locations, [&](const Location& other) {
    return other.label == location.label && is_at(finding, other, location.role, site, rank);
  });
  if (same != locations.end()) return add_rank(*same, rank, process.host);
  if (std::ranges::count(locations, location.role, &Location::role) >= std::ptrdiff_t{2 * kMaxLocations}) return;
  if (site != nullptr) std::tie(location.file, location.line) = std::tie(site->file, site->line);
  location.ranks = {rank};
  location.host = process.host;
  location.pid = process.pid;
  locations.push_back(std::move(location));
}

void add_culprit_at(Finding& finding, const Participant& participant, const Site* place, const std::string& label) {
  add_location(finding, Role::culprit, place, *participant.process, participant.rank(), label);
  add_callers(finding, participant, place);
}

void add_culprit(Finding& finding, const Participant& participant) {
  add_call(finding, Role::culprit, participant);
  add_callers(finding, participant, participant.site());
  add_host(finding, participant);
}

std::vector<Condition> find_conditions(const Blame& blame) {
  if (blame.culprits.empty() || (!blame.is_tie && blame.others.empty())) return {};
  const Participant& odd = blame.culprits.front();
  const Participant& usual = blame.is_tie ? blame.culprits.back() : blame.others.front();
  SiteOrder order;
  for (const auto& [caller, other] : {std::pair(&odd, &usual), std::pair(&usual, &odd)}) {
    std::vector<Condition> conditions;
    for (const Site& site : order.find_conditions(caller->site(), latest_site_of(*other)))
      conditions.push_back({site, caller});
    if (!conditions.empty()) return conditions;
  }
  return {};
}

bool add_conditions(Finding& finding, const Blame& blame) {
  constexpr std::size_t kMaxConditions = 2;
  const std::vector<Condition> conditions = find_conditions(blame);
  if (std::ranges::count(finding.locations, Role::branch, &Location::role) != 0) return !conditions.empty();
  for (const auto& [site, participant] : conditions | std::views::take(kMaxConditions))
    add_location(finding, Role::origin, &site, *participant->process, participant->rank(),
                 "its call depends on this condition");
  return !conditions.empty();
}

void add_waiting(Finding& finding, const Participant& participant) {
  if (finding.culprit_ranks.contains(participant.rank())) return;
  if (!is_over(participant)) finding.waiting_ranks.insert(finding.waiting_ranks.end(), participant.rank());
  add_call(finding, Role::waiting, participant);
  add_host(finding, participant);
}

void add_all_waiting(Finding& finding, const Root& root) {
  for (const Participants* participants : {&root.callers, &root.bystanders}) {
    for (const Participant& participant : *participants) add_waiting(finding, participant);
  }
}

void add_hosts(Finding& finding, const Participants& participants) {
  std::set<std::string_view> known{""};
  for (const Participant& participant : participants) {
    if (known.insert(participant.process->host).second) finding.hosts.push_back(participant.process->host);
  }
}

void blame_devices(Finding& finding, const Root& root) {
  add_hosts(finding, root.absent);
  for (const Participant& participant : root.absent) add_culprit(finding, participant);
  for (const Participant& participant : root.bystanders) add_waiting(finding, participant);
  judge_by(finding, root);
}

const Stack* stack_of(const Participant& participant) {
  if (participant.member == nullptr && participant.process->activity.idle_for > 0)
    return leading_stack_of(*participant.process);
  const auto likelihood = [&](const Thread& thread) {
    if (!thread.stack || participant.member == nullptr) return std::tuple(thread.stack.has_value(), false, false);
    const std::vector<const Call*>& calls = participant.member->collectives.calls;
    return std::tuple(true, participant.member->is_used_by(thread.slot),
                      !calls.empty() && calls.back()->thread == thread.slot);
  };
  const auto found = std::ranges::max_element(participant.process->threads, {}, likelihood);
  if (found == participant.process->threads.end()) return nullptr;
  const std::optional<Stack>& stack = found->stack;
  return stack ? &*stack : nullptr;
}

void judge_by(Finding& finding, const Root& root) {
  const Participants& callers = root.kind == RootKind::busy_device ? root.absent : root.callers;
  if (root.kind == RootKind::death) {
    finding.verdict = Verdict::failed;
    finding.basis = root.is_certain() ? Basis::recorded_fault : Basis::stall;
    // Others may be about to end the same way, and the launcher has yet to say how.
    finding.may_sharpen = std::ranges::count(root.job->processes, Life::running, &Process::life) != 0;
    for (const Participant& participant : root.callers) {
      if (participant.process->life == Life::running)
        finding.age_seconds = std::max(finding.age_seconds.value_or(0), participant.waited());
    }
    return;
  }
  const Seconds youngest = std::ranges::min(callers, {}, &Participant::waited).waited();
  const bool hung_first = std::ranges::any_of(callers, [](const Participant& participant) {
    return (participant.wait != nullptr || participant.is_on_device()) && participant.waited() >= kWaitOfAHang;
  });
  const bool failed = std::ranges::any_of(callers, has_failed) || std::ranges::any_of(root.absent, has_failed);
  const bool is_mismatch = root.kind == RootKind::mismatch || root.kind == RootKind::lost_mismatch;

  finding.verdict = failed && !hung_first                   ? Verdict::failed
                    : std::ranges::all_of(callers, is_over) ? Verdict::hazard
                                                            : Verdict::hang;
  finding.basis = !root.is_certain()             ? Basis::stall
                  : root.kind == RootKind::cycle ? Basis::proven_deadlock
                                                 : Basis::recorded_fault;
  if (std::ranges::any_of(callers,
                          [](const Participant& participant) { return participant.process->life == Life::running; })) {
    finding.age_seconds = root.is_certain() ? youngest : longest_wait(callers);
  }
  const auto is_on_its_way = [&](const Participant& participant) {
    return participant.process->life == Life::running && participant.member->issued() <= root.index;
  };
  finding.may_break_tie = finding.is_tie && may_get_more_votes(root);
  finding.may_sharpen = finding.may_break_tie || (is_mismatch && std::ranges::any_of(root.absent, is_on_its_way));
}

Finding make_finding(Code code, const Root& root, const Blame& blame) {
  Finding finding{.code = code, .culprit_ranks = ranks_of(blame.culprits), .is_tie = blame.is_tie};
  if (!blame.reason.empty()) finding.details.push_back(blame.reason);
  for (const Participant& participant : blame.culprits) {
    if (participant.call != nullptr || participant.wait != nullptr) {
      add_culprit(finding, participant);
    } else if (const Stack* stack = stack_of(participant); stack != nullptr && stack->site != nullptr) {
      add_culprit_at(finding, participant, stack->site,
                     participant.process->has_ended() ? "was last seen here" : "is here");
    } else if (!participant.process->calls.empty()) {
      const Participant last{participant.process, participant.member, &participant.process->calls.back()};
      add_location(finding, Role::culprit, last.site(), *participant.process, participant.rank(),
                   "its last call: " + name_call(last));
    }
  }
  add_all_waiting(finding, root);
  judge_by(finding, root);
  return finding;
}

Finding make_finding(Code code, const Standstill& standstill) {
  Finding finding{
      .code = code, .culprit_ranks = ranks_of(standstill.blocked), .verdict = Verdict::hang, .basis = Basis::stall};
  for (const Participant& participant : standstill.blocked) {
    if (const Site* site = stack_of(participant)->site) add_culprit_at(finding, participant, site, "is here");
    const Process& process = *participant.process;
    if (process.life == Life::running || process.is_exiting)
      finding.age_seconds =
          std::min(finding.age_seconds.value_or(process.activity.idle_for), process.activity.idle_for);
  }
  add_stacks(finding, standstill.blocked, *standstill.job);
  const Participant& first = standstill.blocked.front();
  finding.help = explain_wait(finding, first, *stack_of(first), *standstill.job);
  for (const Participant& participant : standstill.behind) {
    const Stack& stack = *stack_of(participant);
    finding.waiting_ranks.insert(participant.rank());
    add_location(finding, Role::waiting, stack.site, *participant.process, participant.rank(), "waits here");
  }
  place_in_training(finding, *standstill.job, {&standstill.blocked});
  return finding;
}

}  // namespace whyhang
