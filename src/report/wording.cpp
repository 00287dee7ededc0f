#include "report/wording.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/model/words.h"

namespace whyhang {
namespace {

std::string describe_basis(const Finding& finding) {
  if (finding.severity != Severity::error) return "";
  if (finding.basis == Basis::stall) return "a stall, not a proof; ";
  const std::string_view basis = finding.basis == Basis::proven_deadlock ? "proven deadlock" : "recorded fault";
  return finding.age_seconds ? fmt::format("{}, {:.1f} s after it formed; ", basis, *finding.age_seconds)
                             : fmt::format("{}; ", basis);
}

bool is_about_kernels_alone(const Diagnosis& diagnosis) { return diagnosis.kernels && diagnosis.ranks_recorded == 0; }

std::string describe_tally(const KernelTally& kernels) {
  return fmt::format("{} analysed, {} noted, {} skipped", count_of(kernels.analysed, "kernel"), kernels.noted,
                     kernels.skipped);
}

std::string list_sources(const Report& report) {
  std::vector<std::string> sources;
  sources.reserve(report.sources.size());
  for (const auto& source : report.sources)
    sources.push_back(source == "-" ? "standard input" : display_path(source.string()));
  return list_some(sources);
}

}  // namespace

bool has_alarm(const Diagnosis& diagnosis) {
  return !diagnosis.findings.empty() && diagnosis.findings.front().severity != Severity::note;
}

bool has_evidence(const Diagnosis& diagnosis) {
  return diagnosis.ranks_recorded != 0 || diagnosis.kernels || has_alarm(diagnosis);
}

std::string label_of(const Finding& finding) {
  return fmt::format("{}[{}]", name_of(finding.severity), name_of(finding.code));
}

std::string headline(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  if (!has_evidence(diagnosis) && report.kind_of_sources != "traces" && !diagnosis.remarks.empty())
    return fmt::format("{}: {}", name_of(diagnosis.verdict), list_some(diagnosis.remarks));
  if (!has_evidence(diagnosis)) {
    return fmt::format(
        "{}: nothing was recorded in {}{}; a job leaves traces if it uses NCCL or Gloo under whyhang and "
        "can write there",
        name_of(diagnosis.verdict), list_sources(report),
        diagnosis.remarks.empty() ? "" : fmt::format(" ({})", diagnosis.remarks.front()));
  }
  if (diagnosis.verdict == Verdict::inconclusive && is_about_kernels_alone(diagnosis) &&
      diagnosis.kernels->analysed == 0)
    return "inconclusive: no kernel was analysed";
  if (diagnosis.verdict == Verdict::failed)
    return "failed: the job ended in an error, and no fault in its communication is recorded";
  if (diagnosis.verdict == Verdict::inconclusive)
    return "inconclusive: no fault is recorded, but the record is not complete";
  if (diagnosis.kernels && diagnosis.kernels->skipped > 0) return "healthy: nothing is wrong in what was analysed";
  if (is_about_kernels_alone(diagnosis) && !diagnosis.findings.empty())
    return "healthy: nothing is shown to go wrong on this target";
  if (std::ranges::count(diagnosis.findings, Code::straggler, &Finding::code) != 0)
    return "healthy: nothing hangs, but the job is held back";
  return diagnosis.running ? "healthy: nothing is wrong so far" : "healthy: nothing is wrong";
}

std::string describe_evidence(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  if (is_about_kernels_alone(diagnosis))
    return fmt::format("{}; from {}", describe_tally(*diagnosis.kernels), list_sources(report));
  const std::string ranks =
      fmt::format("{} of {}; ", diagnosis.ranks_recorded, count_of(diagnosis.ranks_expected, "rank"));
  return fmt::format("{}{}{}{} in {}", diagnosis.ranks_expected == 0 ? "" : ranks,
                     has_alarm(diagnosis) ? describe_basis(diagnosis.findings.front()) : "",
                     diagnosis.kernels ? describe_tally(*diagnosis.kernels) + "; " : "", report.kind_of_sources,
                     list_sources(report));
}

std::vector<std::string> untold_remarks(const Diagnosis& diagnosis) {
  std::vector<std::string> remarks = diagnosis.remarks;
  for (const Finding& finding : diagnosis.findings) {
    std::erase_if(remarks, [&](const std::string& remark) {
      return finding.summary == remark || finding.summary.starts_with(remark + ",") ||
             std::ranges::count(finding.details, remark) != 0;
    });
  }
  return remarks;
}

std::string name_ranks_briefly(const Ranks& ranks) {
  constexpr std::size_t kLongestRanges = 20;
  const std::string ranges = ranges_of(ranks);
  if (ranges.size() <= kLongestRanges) return name_ranks(ranks);
  return fmt::format("{} ranks ({}, ...)", ranks.size(), ranges.substr(0, ranges.find(", ")));
}

bool has_any_file(const std::vector<Location>& locations) {
  return std::ranges::any_of(locations, [](const Location& location) { return !location.file.empty(); });
}

std::string label_beside_source(const Location& location) {
  constexpr std::size_t kAlwaysShown = 32;  // the rest of a source line may be cut off
  const std::string call = (location.callee.empty() ? "." + location.label : location.callee) + "(";
  return location.source.substr(0, kAlwaysShown).find(call) == std::string::npos ? location.label : "";
}

std::string describe_role(const Finding& finding, const Location& location) {
  if (location.role == Role::culprit)
    return location.pid == 0 ? location.host : fmt::format("{} pid {}", location.host, location.pid);
  if (location.role != Role::waiting || location.ranks.empty()) return "";
  if (finding.culprit_ranks.contains(*location.ranks.begin())) return "";
  if (!finding.waiting_ranks.contains(*location.ranks.begin())) return "went on";
  const std::string_view waits = agree(location.ranks, "waits", "wait");
  return finding.culprit_ranks.empty() ? std::string(waits)
                                       : fmt::format("{} for {}", waits, name_ranks_briefly(finding.culprit_ranks));
}

std::string describe_location(const Location& location) {
  const std::string what = location.label.empty() ? std::string(name_of(location.role)) : location.label;
  return location.ranks.empty() ? what : fmt::format("{}: {}", name_ranks(location.ranks), what);
}

std::string name_line(const Location& location) {
  return location.file.empty() ? "(no Python line)" : fmt::format("{}:{}", display_path(location.file), location.line);
}

}  // namespace whyhang
