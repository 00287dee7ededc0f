#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "analyzer/model/words.h"
#include "report/page.h"
#include "report/text_locations.h"
#include "report/wording.h"

namespace whyhang {
namespace {

// With the headline, two empty lines and the help, the answer takes ten lines.
constexpr std::size_t kLinesOfDetailsAndRows = 6;
constexpr std::size_t kMaxLinesOfDetails = 4;

void add_stack(Page& page, const FoldedStack& stack) {
  constexpr std::size_t kMaxFrames = 12;
  page.line("");
  page.line(fmt::format("  the stack of {}, {}:", name_ranks(stack.ranks), stack.state));
  for (const auto& [kind, frames] : {std::pair("Python", &stack.python), std::pair("native", &stack.native)}) {
    for (std::size_t index = 0; index < std::min(frames->size(), kMaxFrames); ++index)
      page.line(fmt::format("    {:6}  {}", index == 0 ? kind : "", (*frames)[index]));
    if (frames->size() > kMaxFrames) page.line(fmt::format("            and {} more", frames->size() - kMaxFrames));
  }
}

void add_finding(Page& page, const Finding& finding) {
  page.line(ink_for(finding.severity), label_of(finding), ": " + finding.summary);
  const std::span<const std::string> details = finding.details;
  std::size_t before_help = 0;
  const std::size_t first_line = page.lines();
  while (before_help < details.size() && page.lines() - first_line < kMaxLinesOfDetails)
    page.sentence(Ink::plain, "", details[before_help++], kReportWidth);

  const TextLocations locations =
      lay_out_locations(finding, kLinesOfDetailsAndRows - std::min(page.lines() - first_line, kMaxLinesOfDetails));
  if (!locations.rows.empty()) page.line("");
  page.table(locations.rows, locations.inks);

  page.line("");
  page.sentence(Ink::cyan, "help", finding.help, kReportWidth);
  for (const std::string& detail : details.subspan(before_help))
    page.sentence(Ink::plain, "note", detail, kReportWidth);
  for (const std::string& other : locations.others) page.line("  also: " + other);
  for (const std::string& file : locations.files) page.line("  file: " + file);
  for (const FoldedStack& stack : finding.stacks) add_stack(page, stack);
  if (!finding.stacks.empty()) page.line("");
}

void add_headline(Page& page, const Report& report) {
  const Verdict verdict = report.diagnosis.verdict;
  const Ink ink = verdict == Verdict::healthy ? Ink::green : verdict >= Verdict::failed ? Ink::red : Ink::yellow;
  const std::string text = headline(report);
  const std::size_t colon = text.find(':');
  page.line(ink, text.substr(0, colon), text.substr(colon));
}

// Damaged files come first, since they may hold what the verdict lacks.
void add_skipped(Page& page, const std::vector<Skipped>& skipped) {
  constexpr std::size_t kMaxReasons = 8;
  std::map<std::pair<bool, std::string>, std::vector<std::string>> by_reason;
  for (const Skipped& file : skipped) by_reason[{!file.is_damaged, file.reason}].push_back(display_path(file.name));
  std::size_t shown = 0;
  std::size_t unlisted = 0;
  for (const auto& [kind, names] : by_reason) {
    if (++shown > kMaxReasons) {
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

std::string render_finding(const Finding& finding) {
  Page page;
  add_finding(page, finding);
  return page.take();
}

std::string render_text(const Report& report, Palette palette) {
  const Diagnosis& diagnosis = report.diagnosis;
  Page page(palette);
  if (!has_evidence(diagnosis)) {
    add_headline(page, report);
    add_skipped(page, report.skipped);
    return page.take();
  }

  if (!has_alarm(diagnosis)) add_headline(page, report);
  for (const Finding& finding : diagnosis.findings) {
    if (&finding != diagnosis.findings.data()) page.line("");
    add_finding(page, finding);
  }
  page.line("  evidence: " + describe_evidence(report));
  for (const std::string& remark : untold_remarks(diagnosis)) page.line("  note: " + remark);
  add_skipped(page, report.skipped);
  if (report.buckets && report.buckets->empty()) page.line("  note: no DDP model is recorded, so there are no buckets");
  for (const ModelBuckets& model : report.buckets.value_or(std::vector<ModelBuckets>{})) add_buckets(page, model);
  return page.take();
}

}  // namespace whyhang
