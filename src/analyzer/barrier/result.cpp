// Adds up the results of kernels, and folds those of a library into a report that can be read.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "analyzer/barrier/findings.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kMaxNamesInFold = 3;
constexpr std::size_t kMaxSeparateDoubts = 3;

std::string name_some(const std::vector<Finding>& group) {
  std::vector<std::string> names;
  for (const Finding& finding : group) {
    std::string name = short_name(finding.kernel->name);
    if (std::ranges::count(names, name) > 0) continue;
    if (names.size() == kMaxNamesInFold) return fmt::format("{} and more", fmt::join(names, ", "));
    names.push_back(std::move(name));
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

// Findings with the same key become one.
std::string key_of_fold(const Finding& finding, bool folds_doubts) {
  if (finding.code == Code::kernel_not_analysed) return finding.details.front();
  if (!finding.witness && folds_doubts) return "";
  std::string key =
      fmt::format("{} {} {} {}", outline_of(finding.kernel->name), name_of(finding.code), name_of(finding.severity),
                  finding.witness ? finding.witness->scope + finding.help : reason_to_doubt(finding));
  for (const Location& location : finding.locations) {
    if (!location.file.ends_with(".ptx")) key += fmt::format(" {}:{}", location.file, location.line);
  }
  return key;
}

Finding count_doubts(const std::vector<Finding>& group) {
  std::map<std::string_view, std::size_t> by_reason;
  for (const Finding& finding : group) ++by_reason[reason_to_doubt(finding)];
  std::vector<std::string> reasons;
  reasons.reserve(by_reason.size());
  for (const auto& [reason, count] : by_reason) reasons.push_back(fmt::format("{} because {}", count, reason));
  return {.code = Code::barrier_divergence,
          .severity = Severity::note,
          .summary = fmt::format("{} kernels are neither confirmed nor cleared: {}", group.size(), name_some(group)),
          .details = {fmt::format("{}", fmt::join(reasons, "; "))},
          .help =
              "list them with --each-kernel; check one with --kernel, which searches longer, and give it a launch with "
              "--grid, --block and --arg",
          .verdict = Verdict::healthy,
          .basis = Basis::stall};
}

Finding fold_group(std::vector<Finding> group, bool are_doubts) {
  if (are_doubts) return count_doubts(group);
  Finding& first = group.front();
  if (group.size() > 1 && first.code == Code::kernel_not_analysed) {
    first.summary = fmt::format("{}: {}", summarise_skips(first, group.size()), name_some(group));
    first.locations.clear();
  } else if (group.size() > 1) {
    first.details.push_back(
        fmt::format("{} instances of this kernel have such a finding; --each-kernel lists them", group.size()));
  }
  return std::move(first);
}

}  // namespace

bool Result::can_hang() const {
  return std::ranges::any_of(findings,
                             [](const Finding& finding) { return finding.witness && finding.witness->hangs; });
}

Verdict Result::verdict() const {
  if (!findings.empty() && findings.front().severity != Severity::note) return Verdict::hazard;
  return tally.analysed == 0 ? Verdict::inconclusive : Verdict::healthy;
}

void Result::add(Result other) {
  tally += other.tally;
  std::ranges::move(other.findings, std::back_inserter(findings));
  std::ranges::stable_sort(findings, std::greater(), [](const Finding& finding) {
    return std::pair(finding.severity, finding.witness.has_value());
  });
}

void Result::fold() {
  std::map<std::string, std::size_t> group_of;
  std::vector<std::vector<Finding>> groups;
  const bool folds_doubts = std::cmp_greater(
      std::ranges::count_if(findings, [](const Finding& finding) { return !reason_to_doubt(finding).empty(); }),
      kMaxSeparateDoubts);
  for (Finding& finding : std::exchange(findings, {})) {
    const auto [entry, is_new] = group_of.try_emplace(key_of_fold(finding, folds_doubts), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(std::move(finding));
  }
  const std::size_t doubts = group_of.contains("") ? group_of.at("") : groups.size();
  for (std::size_t index = 0; index < groups.size(); ++index)
    findings.push_back(fold_group(std::move(groups[index]), index == doubts));
}

}  // namespace whyhang::barrier
