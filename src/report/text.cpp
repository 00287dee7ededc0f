#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "analyzer/model/finding.h"
#include "analyzer/model/words.h"
#include "report/page.h"
#include "report/wording.h"

namespace whyhang {
namespace {

constexpr std::size_t kReportWidth = 120;

// A finding's locations, laid out.
struct TextLocations {
  std::vector<Row> rows;
  std::vector<Ink> inks;
  std::vector<std::string> others;  // a sentence for each location that has no row
  std::vector<std::string> files;   // the paths that were cut short
};

constexpr std::size_t kColumnGap = 2;
constexpr std::size_t kUsefulSource = 40;  // paths are cut before a source line is cut to less
constexpr std::size_t kShortestSource = 32;

using ShortPaths = std::map<std::string, std::string>;

bool is_host_wait(const Location& location) { return location.is_host_wait; }

std::vector<Location> one_for_each_line(const std::vector<Location>& locations) {
  std::vector<Location> lines;
  for (const Location& location : locations) {
    const auto same = std::ranges::find_if(lines, [&](const Location& line) {
      return (!line.file.empty() || is_host_wait(line)) && line.file == location.file && line.line == location.line &&
             is_host_wait(line) == is_host_wait(location) && (line.ranks == location.ranks || is_host_wait(line));
    });
    if (same == lines.end()) {
      lines.push_back(location);
    } else if (is_host_wait(location)) {
      same->ranks.insert(location.ranks.begin(), location.ranks.end());
    } else if (location.role != Role::caller && location.role != Role::branch) {
      const std::string label = label_beside_source(*same);
      same->label = label + (label.empty() ? "" : "; ") + location.label;
    }
  }
  return lines;
}

// The first line of each role comes before the second of any, and callers give way first.
std::vector<bool> choose_rows(const std::vector<Location>& lines, std::size_t max_rows) {
  std::vector<std::pair<int, std::size_t>> by_weight;
  std::map<Role, int> seen;
  for (std::size_t index = 0; index < lines.size(); ++index) {
    if (is_host_wait(lines[index])) continue;
    const bool is_first = seen[lines[index].role]++ == 0;
    switch (lines[index].role) {
      case Role::culprit: by_weight.emplace_back(is_first ? 0 : 3, index); break;
      case Role::branch: by_weight.emplace_back(3, index); break;
      case Role::origin: by_weight.emplace_back(is_first ? 1 : 3, index); break;
      case Role::waiting: by_weight.emplace_back(is_first ? 2 : 5, index); break;
      case Role::caller: by_weight.emplace_back(is_first ? 4 : 6, index); break;
    }
  }
  std::ranges::sort(by_weight);
  by_weight.resize(std::min(by_weight.size(), max_rows));
  std::vector<bool> has_row(lines.size());
  for (const auto& [weight, index] : by_weight) has_row[index] = true;
  return has_row;
}

// The base name, with as many folders as it takes to tell the files apart.
ShortPaths shorten_paths(const std::vector<Location>& lines) {
  ShortPaths paths;
  for (const Location& line : lines) {
    const std::string path = display_path(line.file);
    for (std::size_t slash = path.rfind('/'); slash != std::string::npos && slash > 0;
         slash = path.rfind('/', slash - 1)) {
      const auto ends_alike = [&](const Location& other) {
        return other.file != line.file && ("/" + other.file).ends_with(path.substr(slash));
      };
      if (std::ranges::any_of(lines, ends_alike)) continue;
      paths[line.file] = path.substr(slash + 1);
      break;
    }
  }
  return paths;
}

std::string name_short_line(const Location& location, const ShortPaths& paths) {
  const auto path = paths.find(location.file);
  return path == paths.end() ? name_line(location) : fmt::format("{}:{}", path->second, location.line);
}

// Who and where. Ranks are named only where they change.
std::vector<Row> start_rows(const Finding& finding, const std::vector<Location>& shown, const ShortPaths& paths) {
  const bool has_files = has_any_file(shown);
  std::vector<Row> rows;
  const Ranks* previous = nullptr;
  for (const Location& line : shown) {
    const bool continues = line.ranks.empty() || (previous != nullptr && *previous == line.ranks);
    previous = &line.ranks;
    rows.push_back({continues ? "" : name_ranks_briefly(line.ranks), continues ? "" : describe_role(finding, line),
                    has_files ? name_short_line(line, paths) : ""});
  }
  return rows;
}

std::size_t label_width(const Location& line) {
  const std::size_t width = label_beside_source(line).size();
  return width == 0 ? 0 : kColumnGap + width;
}

// What is left of the report's width for a row's source text.
std::size_t room_for_source(const std::vector<Row>& rows, const Location& line) {
  std::size_t used = kColumnGap + label_width(line);
  for (const std::size_t width : column_widths(rows)) used += width == 0 ? 0 : kColumnGap + width;
  return kReportWidth - std::min(used, kReportWidth);
}

// Labels start in one column. A source line with none may run on through it.
void finish_rows(std::vector<Row>& rows, const std::vector<Location>& shown) {
  const std::vector<Row> starts = rows;
  std::size_t longest = 0;
  std::size_t room = kReportWidth;
  for (const Location& line : shown) {
    if (label_width(line) == 0) continue;
    longest = std::max(longest, line.source.size());
    room = std::min(room, room_for_source(starts, line));
  }
  const std::size_t column = std::min(longest, std::max(room, kShortestSource));
  for (std::size_t index = 0; index < shown.size(); ++index) {
    const Location& line = shown[index];
    rows[index].push_back(label_width(line) == 0
                              ? clip(line.source, std::max(room_for_source(starts, line), kShortestSource))
                              : fmt::format("{:{}}{}", clip(line.source, column), column == 0 ? 0 : column + kColumnGap,
                                            label_beside_source(line)));
  }
}

std::string describe_other(const Finding& finding, const Location& line, const ShortPaths& paths) {
  const bool waits = !is_host_wait(line) && !line.ranks.empty() && finding.waiting_ranks.contains(*line.ranks.begin());
  const std::string who = line.ranks.empty() ? "" : name_ranks_briefly(line.ranks);
  const std::string where = line.file.empty() ? "" : name_short_line(line, paths);
  return fmt::format("{}{}{}: {}{}", who, who.empty() || where.empty() ? "" : " at ", where, waits ? "waiting in " : "",
                     line.label);
}

// The locations that say most get the rows.
TextLocations lay_out_locations(const Finding& finding, std::size_t max_rows) {
  const std::vector<Location> lines = one_for_each_line(finding.locations);
  const std::vector<bool> has_row = choose_rows(lines, max_rows);
  std::vector<Location> shown;
  std::vector<Location> others;
  for (std::size_t index = 0; index < lines.size(); ++index) (has_row[index] ? shown : others).push_back(lines[index]);

  ShortPaths paths;
  TextLocations text{.rows = start_rows(finding, shown, paths)};
  const auto is_cramped = [&](const Location& line) {
    return room_for_source(text.rows, line) < std::clamp<std::size_t>(line.source.size(), 1, kUsefulSource);
  };
  if (std::ranges::any_of(shown, is_cramped)) {
    paths = shorten_paths(lines);
    text.rows = start_rows(finding, shown, paths);
  }
  finish_rows(text.rows, shown);

  for (const Location& line : shown)
    text.inks.push_back(line.role == Role::culprit ? ink_for(finding.severity) : Ink::plain);
  for (const Location& line : others) text.others.push_back(describe_other(finding, line, paths));
  for (const auto& [file, path] : paths) text.files.push_back(display_path(file));
  return text;
}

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
      "{} model {}{}{}{}", model.wrapper, model.name, model.find_unused_parameters ? ", find_unused_parameters" : "",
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
