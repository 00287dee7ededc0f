#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "analyzer/rules/phrases.h"
#include "cli/report/printable.h"
#include "cli/report/report.h"

namespace whyhang::cli {
namespace {

using Row = std::vector<std::string>;

constexpr std::size_t kWidestSource = 64;

std::string clip(const std::string& source) {
  if (source.size() <= kWidestSource) return source;
  std::size_t end = kWidestSource - 3;
  while (end > 0 && (static_cast<unsigned char>(source[end]) & 0xc0U) == 0x80) --end;  // not within a UTF-8 character
  return source.substr(0, end) + "...";
}

class Page {
 public:
  void line(std::string_view text) { text_ += printable(text.substr(0, text.find_last_not_of(' ') + 1)) + "\n"; }

  void table(const std::vector<Row>& rows) {
    std::vector<std::size_t> widths(rows.empty() ? 0 : rows.front().size());
    for (const Row& row : rows) {
      for (std::size_t column = 0; column < row.size(); ++column) {
        widths[column] = std::max(widths[column], row[column].size());
      }
    }
    for (const Row& row : rows) {
      std::string text;
      for (std::size_t column = 0; column < row.size(); ++column) {
        if (widths[column] > 0) text += fmt::format("  {:{}}", row[column], widths[column]);
      }
      line(text);
    }
  }

  std::string take() { return std::move(text_); }

 private:
  std::string text_;
};

std::string describe_role(const Finding& finding, const Location& location) {
  if (location.role == Role::culprit) return location.process;
  if (location.role != Role::waiting || location.ranks.empty()) return "";
  if (finding.culprit_ranks.contains(*location.ranks.begin())) return "";
  if (!finding.waiting_ranks.contains(*location.ranks.begin())) return "went on";
  const std::string_view waits = agree(location.ranks, "waits", "wait");
  return finding.culprit_ranks.empty() ? std::string(waits)
                                       : fmt::format("{} for {}", waits, name_ranks(finding.culprit_ranks));
}

void add_stack(Page& page, const FoldedStack& stack) {
  constexpr std::size_t kMostFrames = 12;
  page.line("");
  page.line(fmt::format("  {}, {}:", name_ranks(stack.ranks), stack.state));
  for (const auto& [kind, frames] : {std::pair("Python", &stack.python), std::pair("native", &stack.native)}) {
    for (std::size_t index = 0; index < std::min(frames->size(), kMostFrames); ++index)
      page.line(fmt::format("    {:6}  {}", index == 0 ? kind : "", (*frames)[index]));
    if (frames->size() > kMostFrames) page.line(fmt::format("            and {} more", frames->size() - kMostFrames));
  }
}

void add_finding(Page& page, const Finding& finding) {
  page.line(fmt::format("{}[{}]: {}", name_of(finding.severity), name_of(finding.code), finding.summary));
  for (const std::string& detail : finding.details) page.line("  " + detail);
  std::vector<Row> rows;
  const Location* previous = nullptr;
  for (const Location& location : finding.locations) {
    const bool continues =
        location.ranks.empty() || (previous != nullptr && previous->ranks == location.ranks &&
                                   (location.role != Role::waiting || previous->role == Role::waiting));
    previous = &location;
    rows.push_back(
        {continues ? "" : name_ranks(location.ranks), continues ? "" : describe_role(finding, location),
         location.file.empty() ? "(no Python line)" : fmt::format("{}:{}", display_path(location.file), location.line),
         clip(location.source), location.label});
  }
  if (!rows.empty()) page.line("");
  page.table(rows);
  page.line("");
  page.line("  help: " + finding.help);
  for (const FoldedStack& stack : finding.stacks) add_stack(page, stack);
  if (!finding.stacks.empty()) page.line("");
}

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

std::string headline(const Diagnosis& diagnosis) {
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
  return diagnosis.running ? "healthy: nothing is wrong so far" : "healthy: nothing is wrong";
}

// Damaged files come first, since they may hold what the verdict lacks.
void add_skipped(Page& page, const std::vector<Skipped>& skipped) {
  constexpr std::size_t kMostReasons = 8;
  std::map<std::pair<bool, std::string>, std::vector<std::string>> by_reason;
  for (const Skipped& file : skipped) by_reason[{!file.is_damaged, file.reason}].push_back(display_path(file.name));
  std::size_t shown = 0;
  std::size_t unlisted = 0;
  for (const auto& [kind, names] : by_reason) {
    if (++shown > kMostReasons) {
      unlisted += names.size();
    } else {
      page.line(fmt::format("  skipped: {}{} {}", list_some(names), names.size() == 1 ? "" : ": each", kind.second));
    }
  }
  if (unlisted > 0) page.line(fmt::format("  skipped: {} more, which --format json lists", unlisted));
}

void add_buckets(Page& page, const ModelBuckets& model) {
  page.line("");
  page.line(fmt::format(
      "DDP model {}{}{}{}", model.name, model.find_unused_parameters ? ", find_unused_parameters" : "",
      model.static_graph ? ", static_graph" : "",
      model.no_sync_steps == 0 ? "" : fmt::format(", {} under no_sync", count_of(model.no_sync_steps, "step"))));
  for (const ReplicaBuckets& replicas : model.replicas) {
    page.line(fmt::format("  {} at step {}: {}", name_ranks(replicas.ranks), replicas.step, replicas.state));
    std::vector<Row> rows;
    rows.reserve(replicas.buckets.size());
    for (const BucketState& bucket : replicas.buckets) {
      rows.push_back(
          {fmt::format("  bucket {}", rows.size()),
           fmt::format("{} of {} ready", bucket.parameters.size() - bucket.not_ready.size(), bucket.parameters.size()),
           bucket.launched ? "launched" : "not launched",
           bucket.not_ready.empty() ? list_some(bucket.parameters) : "lacks " + list_some(bucket.not_ready)});
    }
    page.table(rows);
    if (!replicas.outputs_left_out.empty()) page.line("    not in the loss: " + list_some(replicas.outputs_left_out));
  }
}

}  // namespace

std::string render_text(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  std::vector<std::string> sources;
  sources.reserve(report.sources.size());
  for (const auto& source : report.sources)
    sources.push_back(source == "-" ? "standard input" : display_path(source.string()));
  Page page;
  if (diagnosis.ranks_recorded == 0 && !diagnosis.kernels) {
    const std::string cause = diagnosis.remarks.empty() ? "" : fmt::format(" ({})", diagnosis.remarks.front());
    page.line(
        fmt::format("{}: nothing was recorded in {}{}; a job leaves traces if it uses NCCL or Gloo under whyhang and "
                    "can write there",
                    name_of(diagnosis.verdict), list_some(sources), cause));
    add_skipped(page, report.skipped);
    return page.take();
  }

  const bool has_alarm = !diagnosis.findings.empty() && diagnosis.findings.front().severity != Severity::note;
  if (!has_alarm) page.line(headline(diagnosis));
  for (const Finding& finding : diagnosis.findings) {
    if (&finding != diagnosis.findings.data()) page.line("");
    add_finding(page, finding);
  }
  if (is_about_kernels_alone(diagnosis)) {
    page.line(fmt::format("  evidence: {}; from {}", describe_tally(*diagnosis.kernels), list_some(sources)));
  } else {
    page.line(fmt::format("  evidence: {} of {}; {}{}{} in {}", diagnosis.ranks_recorded,
                          count_of(diagnosis.ranks_expected, "rank"),
                          has_alarm ? describe_basis(diagnosis.findings.front()) : "",
                          diagnosis.kernels ? describe_tally(*diagnosis.kernels) + "; " : "", report.kind_of_sources,
                          list_some(sources)));
  }
  for (const std::string& remark : diagnosis.remarks) page.line("  note: " + remark);
  add_skipped(page, report.skipped);
  if (report.buckets && report.buckets->empty()) page.line("  note: no DDP model is recorded, so there are no buckets");
  for (const ModelBuckets& model : report.buckets.value_or(std::vector<ModelBuckets>{})) add_buckets(page, model);
  return page.take();
}

}  // namespace whyhang::cli
