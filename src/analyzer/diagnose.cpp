#include "analyzer/diagnose.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "analyzer/ingest/source_lines.h"
#include "analyzer/match/roots.h"
#include "analyzer/rules/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

constexpr std::array kDdpFaultRules{output_not_found, parameter_ready_twice, output_not_in_loss, unused_parameter};
constexpr std::array kModelRules{output_never_trained, parameter_never_used};
constexpr std::array kRootRules{collective_mismatch, p2p_deadlock,    collective_missing,
                                device_stall,        transport_stall, stall_unexplained};

// Callers go first. Then the commonest role gives way, so that many culprits do not push out the waiting ranks.
void limit_locations(std::vector<Location>& locations) {
  while (locations.size() > kMostLocations) {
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

Findings apply_rules(const Job& job, const std::vector<Root>& roots, Seconds timeout) {
  const std::vector<Model> models = find_models(job);
  Findings about_ddp;
  std::set<const Root*> explained;
  std::set<const Replica*> failed_models;
  for (const DdpFault& fault : find_ddp_faults(models, roots, timeout)) {
    const std::size_t before = about_ddp.size();
    for (const auto rule : kDdpFaultRules) rule(fault, about_ddp);
    if (about_ddp.size() > before) explained.insert(fault.consequences.begin(), fault.consequences.end());
    failed_models.insert(fault.model.front());
  }
  for (const Model& model : models) {
    if (failed_models.contains(model.front())) continue;
    for (const auto rule : kModelRules) rule(model, about_ddp);
  }

  // A proven root that no DDP fault explains came before them, or has nothing to do with them.
  Findings findings;
  for (const Root& root : roots) {
    if (explained.contains(&root) || (!root.proven && !has_stalled(root, timeout))) continue;
    for (const auto rule : kRootRules) {
      if (auto finding = rule(root)) {
        // One dead link stalls many communicators.
        const auto says_the_same = [&](const Finding& other) {
          return other.code == finding->code && other.culprit_ranks.empty();
        };
        if (!finding->culprit_ranks.empty() || std::ranges::none_of(findings, says_the_same))
          findings.push_back(std::move(*finding));
        break;
      }
    }
  }
  std::ranges::move(about_ddp, std::back_inserter(findings));
  return findings;
}

void remark_on_lives(const Job& job, Diagnosis& diagnosis) {
  std::map<std::pair<Life, int>, Parties> alike;
  for (const Process& process : job.processes) {
    diagnosis.running = diagnosis.running || process.life == Life::running;
    if (process.life != Life::running && !process.ended_well())
      alike[{process.life, process.exit_status}].push_back({&process});
  }
  for (const auto& [life, parties] : alike)
    diagnosis.remarks.push_back(describe_life(ranks_of(parties), *parties.front().process));
}

// What a job without findings is. Nothing less than a full record is healthy.
Verdict verdict_without_findings(const Job& job, bool has_every_rank) {
  const auto any = [&](auto condition) { return std::ranges::any_of(job.processes, condition); };
  if (any([](const Process& process) { return process.life == Life::exited && !process.ended_well(); }))
    return Verdict::failed;
  const bool unsure =
      any([](const Process& process) { return process.life != Life::running && !process.ended_well(); });
  return unsure || !has_every_rank ? Verdict::inconclusive : Verdict::healthy;
}

void remark_on_waits(const std::vector<Root>& roots, Diagnosis& diagnosis) {
  for (const Root& root : roots) {
    if (root.kind != RootKind::absence) continue;
    const Party& longest = *std::ranges::max_element(root.callers, {}, &Party::waited);
    diagnosis.remarks.push_back(fmt::format("when last seen, {} had waited {:.1f} s for {} in {}{}",
                                            name_ranks(ranks_of(root.callers)), longest.waited(),
                                            name_ranks(ranks_of(root.absent)), name_call(longest),
                                            longest.site() == nullptr ? "" : " at " + name_site(*longest.site())));
  }
}

void add_job(const Job& job, Seconds timeout, Diagnosis& diagnosis) {
  Ranks ranks;
  std::size_t expected = std::max(job.world_size, 0);
  for (const Process& process : job.processes) {
    ranks.insert(process.rank);
    for (const Member& member : process.members) {
      ranks.insert(member.rank);
      if (job.world_size == 0) expected = std::max<std::size_t>(expected, std::max(member.communicator->size, 0));
    }
  }
  diagnosis.ranks_recorded += ranks.size();
  diagnosis.ranks_expected += std::max(expected, ranks.size());

  const std::vector<Root> roots = find_roots(job);
  Findings findings = apply_rules(job, roots, timeout);
  kernel_hang(job, roots, timeout, findings);
  kernel_faults(job, findings, diagnosis);
  const bool has_error = std::ranges::count(findings, Severity::error, &Finding::severity) != 0;
  Verdict verdict = has_error ? Verdict::healthy : verdict_without_findings(job, ranks.size() >= expected);
  if (!has_error) remark_on_waits(roots, diagnosis);
  for (Finding& finding : findings) {
    limit_locations(finding.locations);
    std::ranges::stable_sort(finding.locations, {}, &Location::role);
    quote_source(finding, job.started_unix_time_ns);
    if (job.attempt > 0)
      finding.details.push_back(fmt::format("this was after {} of the job", count_of(job.attempt, "restart")));
    verdict = std::max(verdict, finding.verdict);
    diagnosis.findings.push_back(std::move(finding));
  }
  diagnosis.verdict = std::max(diagnosis.verdict, verdict);
  remark_on_lives(job, diagnosis);
  diagnosis.remarks.insert(diagnosis.remarks.end(), job.notices.begin(), job.notices.end());
}

}  // namespace

Diagnosis diagnose(std::span<const Job> jobs, Seconds timeout) {
  Diagnosis diagnosis{.verdict = jobs.empty() ? Verdict::inconclusive : Verdict::healthy};
  for (const Job& job : jobs) add_job(job, timeout, diagnosis);
  std::ranges::stable_sort(diagnosis.findings, std::greater{}, [](const Finding& finding) {
    return std::tuple(finding.severity, !finding.is_latent(), finding.basis != Basis::stall);
  });
  return diagnosis;
}

}  // namespace whyhang
