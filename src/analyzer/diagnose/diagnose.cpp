#include "analyzer/diagnose/diagnose.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "analyzer/describe/machine_findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/diagnose/apply_rules.h"
#include "analyzer/diagnose/attempts.h"
#include "analyzer/diagnose/summaries.h"
#include "analyzer/match/deaths.h"
#include "analyzer/match/job_roles.h"
#include "analyzer/match/roots.h"
#include "analyzer/rules/rule.h"
#include "analyzer/source/source_lines.h"

namespace whyhang {
namespace {

// Every reader of evidence must leave these pointers in agreement.
void check_links(const Job& job) {
  for (const Process& process : job.processes) {
    for (const Member& member : process.members)
      WHYHANG_ASSERT(member.process == &process && member.communicator != nullptr);
    for (const Call& call : process.calls) WHYHANG_ASSERT(call.member != nullptr && call.member->process == &process);
  }
  for (const Communicator& communicator : job.communicators) {
    for (const Member* member : communicator.members) WHYHANG_ASSERT(member->communicator == &communicator);
  }
}

// A mismatch that is meant must not hide what comes after it, so the roots are found again without it.
std::vector<Root> find_unaccepted_roots(const Job& job, const Allowances& allowances, Findings& accepted) {
  Tolerated tolerated;
  while (true) {
    std::vector<Root> roots = find_roots(job, tolerated);
    const std::size_t before = tolerated.size();
    for (const Root& root : roots) {
      if (allowances.empty() || (root.kind != RootKind::mismatch && root.kind != RootKind::unequal_sizes)) continue;
      Finding finding = explain_root(root, {});
      if (finding.code != Code::collective_mismatch || !accept_if_allowed(finding, allowances)) continue;
      for (const Participant& participant : root.callers)
        tolerated.emplace(participant.site(), participant.member->communicator);
      if (tolerated.size() > before) accepted.push_back(std::move(finding));
    }
    if (tolerated.size() == before) return roots;
  }
}

// Callers go first. Then the commonest role gives way, so that many culprits do not push out the waiting ranks.
void limit_locations(std::vector<Location>& locations) {
  while (locations.size() > kMaxLocations) {
    std::map<Role, std::size_t> counts;
    for (const Location& location : locations) ++counts[location.role];
    const Role dropped =
        counts.contains(Role::caller)
            ? Role::caller
            : std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first;
    locations.erase(
        std::next(std::ranges::find(locations.rbegin(), locations.rend(), dropped, &Location::role)).base());
  }
}

void remark_on_lives(const Job& job, Diagnosis& diagnosis) {
  std::map<std::tuple<Life, int, int, int>, Participants> alike;
  for (const Process& process : job.processes) {
    if (process.life != Life::running && process.life < Life::reported && !process.ended_well())
      alike[{process.life, process.exit_status, process.termination.signal, process.termination.sent_by_parent}]
          .push_back({&process});
  }
  for (const auto& [life, participants] : alike)
    diagnosis.remarks.push_back(describe_life(ranks_of(participants), *participants.front().process));
}

// What a job without findings is. Nothing less than a full record is healthy.
Verdict verdict_without_findings(const Job& job, bool has_every_rank) {
  const std::set<const Process*> left_behind = find_left_behind(job);
  const auto any = [&](auto condition) {
    return std::ranges::any_of(
        job.processes, [&](const Process& process) { return condition(process) && !left_behind.contains(&process); });
  };
  if (any([](const Process& process) { return process.life == Life::exited && !process.ended_well(); }))
    return Verdict::failed;
  const bool unsure =
      any([](const Process& process) { return process.life != Life::running && !process.ended_well(); });
  return unsure || !has_every_rank ? Verdict::inconclusive : Verdict::healthy;
}

void remark_on_waits(const std::vector<Root>& roots, Diagnosis& diagnosis) {
  Ranks outdated;
  for (const Root& root : roots) {
    if (root.kind != RootKind::absence) continue;
    if (root.rests_on_old_snapshots) {
      if (longest_wait(root.callers) > 0) outdated.merge(ranks_of(root.absent));
      continue;
    }
    const Participants alike = callers_of_main_call(root.callers);
    const Participant& longest = *std::ranges::max_element(alike, {}, &Participant::waited);
    diagnosis.remarks.push_back(fmt::format("when last seen, {} had waited {:.1f} s for {} in {}{}",
                                            name_ranks(ranks_of(alike)), longest.waited(),
                                            name_ranks(ranks_of(root.absent)), name_call(longest),
                                            longest.site() == nullptr ? "" : " at " + name_site(*longest.site())));
  }
  if (!outdated.empty()) {
    diagnosis.remarks.push_back(
        fmt::format("others wait, but {} had made further calls since the last snapshot, so nobody is blamed",
                    name_ranks(outdated)));
  }
}

void explain_numbering(Finding& finding, const Job& job) {
  std::vector<std::string> renumbered;
  for (const Process& process : job.processes) {
    if (process.own_rank && finding.culprit_ranks.contains(process.rank))
      renumbered.push_back(fmt::format("{} is rank {} in its own", name_ranks({process.rank}), *process.own_rank));
  }
  if (!renumbered.empty()) finding.details.push_back("the job has several worlds: " + list_some(renumbered));
}

void place_in_command(Finding& finding, const Job& job, JobRole role, const Process* parent) {
  const bool is_error = finding.severity == Severity::error;
  finding.job = job.started_unix_time_ns;
  finding.time = time_of(finding, job);
  finding.has_ended_its_attempt = role != JobRole::helper && finding.verdict >= Verdict::failed;
  if (finding.attempt > 0 || role == JobRole::restarted) {
    finding.details.push_back(fmt::format("this was in attempt {}, counted from zero{}", finding.attempt,
                                          finding.time ? ", at " + spell_time(*finding.time) : ""));
  }
  if (role == JobRole::helper) {
    finding.details.push_back(fmt::format("this is not the main job, but one that {} started",
                                          parent != nullptr ? "its " + name_ranks({parent->rank}) : "the command"));
  }
  if (role == JobRole::restarted) mark_as_restarted(finding);
  if (role == JobRole::helper && is_error && finding.verdict == Verdict::failed)
    mark_as_survived(finding, Severity::note, "whatever started it decides whether that matters");
  finding.awaits_restart = job.has_restarts_left && std::ranges::any_of(job.processes, [](const Process& process) {
                             return process.has_ended() && !process.ended_well();
                           });
}

// Returns whether every rank has been recorded.
bool count_ranks(const Job& job, Diagnosis& diagnosis) {
  std::vector<GlobalRank> ranks;
  std::size_t expected = std::max(job.world_size, 0);
  for (const Process& process : job.processes) {
    if (process.life == Life::silent) continue;
    ranks.push_back(process.rank);
    for (const Member& member : process.members) {
      if (member.rank != process.rank) ranks.push_back(member.rank);
      if (job.world_size == 0) expected = std::max<std::size_t>(expected, std::max(member.communicator->size, 0));
    }
  }
  std::ranges::sort(ranks);
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
  diagnosis.ranks_recorded += ranks.size();
  diagnosis.ranks_expected += std::max(expected, ranks.size());
  return ranks.size() >= expected;
}

void add_job(const Job& job, std::span<const Job> jobs, Seconds timeout, const Allowances& allowances,
             const RuleLog& log, Diagnosis& diagnosis) {
  check_links(job);
  Findings accepted;
  const std::vector<Root> roots = find_unaccepted_roots(job, allowances, accepted);
  Findings findings = apply_rules(job, jobs, roots, timeout, log, diagnosis);
  add_machine_evidence(job, findings, diagnosis.remarks);
  for (Finding& finding : findings) {
    if (finding.verdict <= Verdict::hazard) accept_if_allowed(finding, allowances);
  }
  std::ranges::move(accepted, std::back_inserter(findings));
  const bool has_error = std::ranges::count(findings, Severity::error, &Finding::severity) != 0;
  const JobRole role = role_of(job, jobs);
  const std::uint32_t attempt = attempt_of(job, jobs);
  const bool decides = role == JobRole::main;
  const bool has_every_rank = decides && count_ranks(job, diagnosis);
  Verdict verdict = has_error || !decides ? Verdict::healthy : verdict_without_findings(job, has_every_rank);
  if (!has_error && decides) remark_on_waits(roots, diagnosis);
  for (Finding& finding : findings) {
    WHYHANG_ASSERT(!finding.summary.empty() && !finding.help.empty());
    WHYHANG_ASSERT(finding.verdict < Verdict::failed || finding.severity == Severity::error);
    extend_to_summaries(finding, job);
    limit_locations(finding.locations);
    std::ranges::stable_sort(finding.locations, {}, &Location::role);
    quote_source(finding, job.started_unix_time_ns, job.root_folder);
    explain_numbering(finding, job);
    finding.attempt = attempt;
    place_in_command(finding, job, role, find_parent_rank(job, jobs));
    verdict = std::max(verdict, finding.verdict);
    diagnosis.findings.push_back(std::move(finding));
  }
  diagnosis.verdict = std::max(diagnosis.verdict, verdict);
  diagnosis.running = diagnosis.running || std::ranges::count(job.processes, Life::running, &Process::life) != 0;
  if (decides) {
    remark_on_lives(job, diagnosis);
    if (const auto summaries = std::ranges::count(job.processes, true, &Process::is_summary); summaries != 0) {
      diagnosis.remarks.push_back(
          fmt::format("the histories of {} ranks were read, and only the summaries of the other {}",
                      std::ssize(job.processes) - summaries, summaries));
    }
    note_progress(job, diagnosis);
    diagnosis.attempt = attempt;
  }
  diagnosis.remarks.insert(diagnosis.remarks.end(), job.notices.begin(), job.notices.end());
}

}  // namespace

Diagnosis diagnose(std::span<const Job> jobs, Seconds timeout, const Allowances& allowances, const RuleLog& log) {
  Diagnosis diagnosis{.verdict = jobs.empty() ? Verdict::inconclusive : Verdict::healthy};
  std::multimap<JobRole, const Job*> by_role;
  for (const Job& job : jobs) by_role.emplace(role_of(job, jobs), &job);
  for (const auto& [role, job] : by_role) add_job(*job, jobs, timeout, allowances, log, diagnosis);
  for (Finding& finding : diagnosis.findings) mention_earlier_failures(finding, diagnosis.findings);
  std::ranges::stable_sort(diagnosis.findings, std::greater{}, [](const Finding& finding) {
    return std::tuple(finding.severity, !finding.is_latent(), finding.basis != Basis::stall);
  });
  return diagnosis;
}

}  // namespace whyhang
