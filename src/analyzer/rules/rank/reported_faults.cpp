// What logs and ncclras state outright.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <span>

#include "analyzer/describe/ddp_findings.h"
#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

using ReportedFaults = std::span<const ReportedFault* const>;

std::string name_subjects(const Finding& finding, ReportedFaults alike) {
  std::vector<std::string> names;
  if (!finding.culprit_ranks.empty()) names.push_back(name_ranks(finding.culprit_ranks));
  for (const ReportedFault* reported_fault : alike) {
    if (!reported_fault->rank && !reported_fault->is_majority)
      names.push_back(fmt::format("process {} on {}", reported_fault->pid, reported_fault->host));
  }
  return list_some(names);
}

// Each rank has reported its own number of parameters.
void describe_counts(Finding& finding, ReportedFaults alike) {
  std::map<std::string_view, Ranks> by_count;
  for (const ReportedFault* reported_fault : alike) {
    if (reported_fault->rank) by_count[reported_fault->text].insert(*reported_fault->rank);
  }
  std::vector<std::string> counts;
  counts.reserve(by_count.size());
  for (const auto& [count, ranks] : by_count) counts.push_back(fmt::format("{} on {}", count, name_ranks(ranks)));
  finding.details.push_back("the number of its parameters is " + list_some(counts));
}

// One message goes into the summary, and several into details.
void quote_messages(Finding& finding, ReportedFaults alike) {
  constexpr std::size_t kMaxMessages = 3;
  std::map<std::string_view, Ranks> by_message;
  for (const ReportedFault* reported_fault : alike) by_message[reported_fault->message].insert(*reported_fault->rank);
  if (by_message.size() == 1) {
    if (!alike.front()->message.empty()) finding.summary += ": " + alike.front()->message;
    return;
  }
  for (const auto& [message, ranks] : by_message | std::views::take(kMaxMessages))
    finding.details.push_back(fmt::format("{}: {}", name_ranks(ranks), message));
}

void describe_surpluses(Finding& finding, ReportedFaults alike) {
  std::map<std::pair<bool, std::string_view>, Ranks> sides;
  for (const ReportedFault* reported_fault : alike) {
    Ranks& ranks = sides[{reported_fault->is_majority, reported_fault->text}];
    if (reported_fault->rank) ranks.insert(*reported_fault->rank);
    if (reported_fault->rank && reported_fault->is_majority && !finding.culprit_ranks.contains(*reported_fault->rank))
      finding.waiting_ranks.insert(*reported_fault->rank);
  }
  std::vector<std::string> parts;
  for (const auto& [side, ranks] : sides) {
    const std::string_view unnamed = side.first ? "the rest" : "some ranks";
    parts.push_back(fmt::format("{} on {}", side.second, ranks.empty() ? std::string(unnamed) : name_ranks(ranks)));
  }
  finding.details.push_back("ncclras counts " + list_some(parts));
}

void word_fault(Finding& finding, ReportedFaults alike) {
  const ReportedFault& first = *alike.front();
  const std::string who = name_subjects(finding, alike);
  const std::string machines = finding.hosts.empty() ? "its machine" : list_some(finding.hosts);
  const std::string parameters = list_some(finding.parameters);
  switch (first.kind) {
    case ReportedFaultKind::model_mismatch:
      finding.code = Code::model_mismatch;
      finding.summary = who + (finding.is_tie ? " disagree on the model given to DDP"
                                              : " gave DDP another model than other ranks did");
      describe_counts(finding, alike);
      finding.help = "build the same model on every rank before wrapping it in DDP";
      break;
    case ReportedFaultKind::ready_twice:
      finding.code = Code::parameter_ready_twice;
      finding.summary = fmt::format("DDP got a second gradient in one step for {} on {}",
                                    parameters.empty() ? "a parameter" : parameters, who);
      finding.help =
          "pass use_reentrant=False to checkpoint(), or use the parameter only in forward; `whyhang check` shows which";
      break;
    case ReportedFaultKind::unused_parameters:
      finding.code = Code::unused_parameter;
      finding.summary =
          fmt::format("{} got no gradient on {}{}",
                      parameters.empty() ? "some parameters" : count_of(finding.parameters.size(), "parameter"), who,
                      parameters.empty() ? "" : ": " + parameters);
      finding.details.emplace_back("DDP refused the forward after that step");
      finding.help =
          "use them in every rank's loss in every step; `whyhang check` names the step, and the module or output left "
          "out";
      break;
    case ReportedFaultKind::raised:
      finding.code = Code::rank_failed;
      finding.summary = fmt::format("{} raised {}", who, first.text);
      quote_messages(finding, alike);
      if (std::ranges::all_of(alike, &ReportedFault::may_follow))
        finding.details.emplace_back(
            "nothing else in these logs names a cause, but this error can also follow from another rank's");
      finding.help = fmt::format("read the traceback of {} in the log", who);
      break;
    case ReportedFaultKind::device_error:
      finding.code = Code::rank_failed;
      finding.summary = fmt::format("{} ended with a {}", who, first.text);
      quote_messages(finding, alike);
      finding.details.emplace_back("PyTorch's watchdog met the error, so a kernel failed earlier, or the GPU did");
      finding.help =
          fmt::format("look in dmesg on {} for Xid errors; CUDA_LAUNCH_BLOCKING=1 shows which kernel fails", machines);
      break;
    case ReportedFaultKind::killed:
      finding.code = Code::rank_died;
      finding.summary = fmt::format("{} died of {}", who, first.text);
      finding.help = fmt::format("look in dmesg on {} for the out-of-memory killer or a crash", machines);
      break;
    case ReportedFaultKind::unreachable:
      finding.code = Code::rank_died;
      finding.summary = fmt::format("NCCL has lost contact with {} for good", who);
      finding.help = fmt::format("check that {} is up, and look there for a crash", machines);
      break;
    case ReportedFaultKind::unresponsive:
      finding.code = Code::rank_stopped;
      finding.summary = fmt::format("{} did not answer ncclras", who);
      finding.details.emplace_back("NCCL answers from a thread of its own, so the process is stopped, gone or cut off");
      finding.help = fmt::format("look at the process on {}, and run ncclras again to see that this lasts", machines);
      break;
    case ReportedFaultKind::other_collectives:
      finding.code = Code::collective_mismatch;
      finding.is_tie = std::ranges::none_of(alike, &ReportedFault::is_majority);
      finding.summary = who + (finding.is_tie ? " disagree on which collective to call"
                                              : " called another collective than the other ranks did");
      describe_surpluses(finding, alike);
      finding.help = "make the same calls in the same order on every rank; `whyhang check` shows the lines";
      break;
  }
}

Finding make_finding_of_fault(ReportedFaults alike, bool is_tie) {
  const ReportedFaultKind kind = alike.front()->kind;
  Finding finding{.is_tie = is_tie,
                  .verdict = kind >= ReportedFaultKind::unreachable ? Verdict::hang : Verdict::failed,
                  .basis = kind == ReportedFaultKind::unresponsive ? Basis::stall : Basis::recorded_fault};
  std::set<std::string> parameters;
  const bool points_at_hosts = kind >= ReportedFaultKind::device_error && kind <= ReportedFaultKind::unresponsive;
  for (const ReportedFault* reported_fault : alike) {
    if (reported_fault->rank && !reported_fault->is_majority) finding.culprit_ranks.insert(*reported_fault->rank);
    if (points_at_hosts && !reported_fault->host.empty()) add_once(finding.hosts, reported_fault->host);
    for (const std::string& name : reported_fault->parameters) {
      if (parameters.insert(name).second) finding.parameters.push_back(name);
    }
  }
  for (const ReportedFault* reported_fault : alike) {
    if (!reported_fault->rank || reported_fault->is_majority ||
        (reported_fault->site == nullptr && reported_fault->host.empty()))
      continue;
    add_location(finding, Role::culprit, reported_fault->site,
                 {.host = reported_fault->host, .pid = reported_fault->pid}, *reported_fault->rank,
                 reported_fault->site != nullptr ? "raised here" : "");
  }
  word_fault(finding, alike);
  return finding;
}

// Returns false if they differ and no side has a majority.
bool spare_the_majority(std::vector<const ReportedFault*>& mismatches) {
  std::map<std::string_view, std::size_t> sides;
  for (const ReportedFault* reported_fault : mismatches) ++sides[reported_fault->text];
  const std::size_t all = mismatches.size();
  if (sides.size() > 1)
    std::erase_if(mismatches,
                  [&](const ReportedFault* reported_fault) { return 2 * sides[reported_fault->text] > all; });
  return sides.size() == 1 || mismatches.size() < all;
}

// A mismatch can follow from a fault of DDP's, but not from a rank's end.
bool follows_from(const Root& root, const Finding& finding, ReportedFaultKind kind) {
  const auto is_blamed = [&](const Participant& participant) {
    return finding.culprit_ranks.contains(participant.rank());
  };
  if (root.kind == RootKind::no_progress || root.kind == RootKind::reported_error) return true;
  if (root.kind == RootKind::absence || root.kind == RootKind::busy_device)
    return std::ranges::all_of(root.absent, is_blamed);
  return kind < ReportedFaultKind::raised && std::ranges::any_of(root.callers, is_blamed);
}

}  // namespace

void reported_faults(const Job& job, const std::vector<Root>& roots, std::set<const Root*>& explained,
                     Findings& findings) {
  std::map<std::pair<ReportedFaultKind, std::string_view>, std::vector<const ReportedFault*>> by_kind;
  const bool has_mismatch = std::ranges::count(roots, RootKind::mismatch, &Root::kind) != 0;
  for (const ReportedFault& reported_fault : job.reported_faults) {
    // The calls themselves say more than their counts.
    const bool is_by_counts = reported_fault.kind == ReportedFaultKind::other_collectives;
    if (is_by_counts && has_mismatch) continue;
    const bool text_matters = reported_fault.kind >= ReportedFaultKind::raised && !is_by_counts;
    by_kind[{reported_fault.kind, text_matters ? std::string_view(reported_fault.text) : ""}].push_back(
        &reported_fault);
  }
  for (auto& [key, alike] : by_kind) {
    if (std::ranges::all_of(alike, &ReportedFault::is_majority)) continue;
    const bool is_tie = key.first == ReportedFaultKind::model_mismatch && !spare_the_majority(alike);
    Finding& finding = findings.emplace_back(make_finding_of_fault(alike, is_tie));
    for (const Root& root : roots) {
      if (!follows_from(root, finding, key.first) || !explained.insert(&root).second) continue;
      add_all_waiting(finding, root);
    }
  }
}

}  // namespace whyhang
