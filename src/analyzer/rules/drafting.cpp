#include "analyzer/rules/drafting.h"

#include <algorithm>

#include "analyzer/rules/phrases.h"

namespace whyhang {
namespace {

// A wait that failed sooner than this was cut short by a crash, not by a timeout or by someone ending a hang.
constexpr Seconds kWaitOfAHang = 10;

bool has_failed(const Party& party) {
  if (party.call != nullptr && party.call->progress == trace::Progress::failed) return true;
  return (party.wait != nullptr && party.wait->failed) ||
         (party.process->life == Life::exited && !party.process->ended_well());
}

// Over NCCL the line of the call is behind the host, which stands wherever it next needed the device.
void add_host(Finding& finding, const Party& party) {
  for (const Thread& thread : party.process->threads) {
    const bool is_elsewhere =
        thread.wait && thread.wait->kind == trace::WaitKind::device && thread.wait->site != party.site();
    if (is_elsewhere)
      add_location(finding, Role::waiting, thread.wait->site, *party.process, party.rank(),
                   "the host waits here for the GPU");
  }
}

bool is_over(const Party& party) {
  return party.process->ended_well() || (party.call != nullptr && party.call->progress == trace::Progress::finished);
}

}  // namespace

void add_location(Finding& finding, Role role, const Site* site, const Process& process, GlobalRank rank,
                  const std::string& label) {
  const Site known = site != nullptr ? *site : Site{};
  const auto same = std::ranges::find_if(finding.locations, [&](const Location& location) {
    const bool is_same_side =
        finding.culprit_ranks.contains(*location.ranks.begin()) == finding.culprit_ranks.contains(rank);
    return is_same_side && location.line == known.line && location.role == role && location.file == known.file &&
           location.label == label;
  });
  if (same == finding.locations.end()) {
    finding.locations.push_back(
        {std::string(known.file),
         known.line,
         {rank},
         role,
         label,
         "",
         process.pid == 0 ? process.host : process.host + " pid " + std::to_string(process.pid)});
  } else if (same->ranks.insert(rank).second) {
    same->process.clear();
  }
}

void add_culprit(Finding& finding, const Party& party) {
  add_location(finding, Role::culprit, party.site(), *party.process, party.rank(), name_call(party));
  add_host(finding, party);
  for (const Site* site = party.site(); site != nullptr && site->caller != nullptr; site = site->caller) {
    const bool only_starts_main = site->caller->function == "<module>" && site->function == "main";
    if (only_starts_main) break;
    add_location(finding, Role::caller, site->caller, *party.process, party.rank(),
                 "calls " + std::string(site->function));
  }
}

void add_waiting(Finding& finding, const Party& party) {
  if (finding.culprit_ranks.contains(party.rank())) return;
  if (!is_over(party)) finding.waiting_ranks.insert(party.rank());
  add_location(finding, Role::waiting, party.site(), *party.process, party.rank(), name_call(party));
  add_host(finding, party);
}

void judge_by(Finding& finding, const Root& root) {
  const Parties& callers = root.kind == RootKind::busy_device ? root.absent : root.callers;
  const Seconds youngest = std::ranges::min(callers, {}, &Party::waited).waited();
  const bool hung_first = std::ranges::any_of(callers, [](const Party& party) {
    return (party.wait != nullptr || party.is_on_device()) && party.waited() >= kWaitOfAHang;
  });
  const bool failed = std::ranges::any_of(callers, has_failed) || std::ranges::any_of(root.absent, has_failed);
  const bool is_mismatch = root.kind == RootKind::mismatch || root.kind == RootKind::lost_mismatch;

  finding.verdict = failed && !hung_first                   ? Verdict::failed
                    : std::ranges::all_of(callers, is_over) ? Verdict::hazard
                                                            : Verdict::hang;
  finding.basis = !root.proven                   ? Basis::stall
                  : root.kind == RootKind::cycle ? Basis::proven_deadlock
                                                 : Basis::recorded_fault;
  if (std::ranges::any_of(callers, [](const Party& party) { return party.process->life == Life::running; })) {
    finding.age_seconds = root.proven ? youngest : std::ranges::max(callers, {}, &Party::waited).waited();
  }
  finding.may_sharpen = is_mismatch && std::ranges::any_of(root.absent, [&](const Party& party) {
                          return party.process->life == Life::running && party.member->issued() <= root.index;
                        });
}

Finding draft_finding(Code code, const Root& root, const Blame& blame) {
  Finding finding{.code = code, .culprit_ranks = ranks_of(blame.culprits)};
  if (!blame.reason.empty()) finding.details.push_back(blame.reason);
  for (const Party& party : blame.culprits) {
    if (party.call != nullptr || party.wait != nullptr) {
      add_culprit(finding, party);
    } else if (!party.process->calls.empty()) {
      const Party last{party.process, party.member, &party.process->calls.back()};
      add_location(finding, Role::culprit, last.site(), *party.process, party.rank(),
                   "its last call: " + name_call(last));
    }
    if (blame.origin != nullptr)
      add_location(finding, Role::origin, blame.origin, *party.process, party.rank(), "that step's forward");
  }
  for (const Parties* parties : {&root.callers, &root.bystanders}) {
    for (const Party& party : *parties) add_waiting(finding, party);
  }
  judge_by(finding, root);
  return finding;
}

}  // namespace whyhang
