// Fills page.html.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <inja/inja.hpp>
#include <ranges>

#include "analyzer/model/words.h"
#include "analyzer/rules/explanations.h"
#include "html_templates.h"
#include "report/html/parts.h"
#include "report/page.h"
#include "report/report.h"
#include "report/wording.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxHtmlFindings = 20;
constexpr std::size_t kMaxHtmlLines = 40;
constexpr std::size_t kLongestSentence = 1000;

PageData html_list(const std::vector<std::string>& lines, std::string_view kind,
                   std::size_t max_bytes = kLongestSentence) {
  PageData items;
  for (const std::string& line : lines | std::views::take(kMaxHtmlLines)) items.push_back(html_text(line, max_bytes));
  if (items.empty()) return nullptr;
  return {{"class", kind}, {"items", items}, {"more", html_omission(lines.size(), items.size(), "line")}};
}

PageData html_locations(const Finding& finding) {
  std::vector<Location> locations = finding.locations;
  std::ranges::stable_partition(locations, [](const Location& location) { return !location.is_host_wait; });
  PageData rows;
  const Ranks* previous = nullptr;
  for (const Location& location : locations) {
    const bool continues = location.ranks.empty() || (previous != nullptr && *previous == location.ranks);
    previous = &location.ranks;
    const std::string line = has_any_file(locations) ? name_line(location) : "";
    rows.push_back({{"role", name_of(location.role)},
                    {"ranks", continues ? "" : html_text(name_ranks_briefly(location.ranks))},
                    {"part", continues ? "" : html_text(describe_role(finding, location))},
                    {"path", html_text(line)},
                    {"line", html_text(std::string(base_name(line)))},
                    {"source", html_text(location.source)},
                    {"label", html_text(label_beside_source(location))}});
  }
  return rows;
}

// Help puts commands between backticks, so every second part is one.
PageData html_help(std::string help) {
  PageData parts;
  while (std::ranges::count(help, '`') >= 2 - (std::ssize(parts) % 2)) {
    parts.push_back(help.substr(0, help.find('`')));
    help.erase(0, help.find('`') + 1);
  }
  parts.push_back(help);
  return parts;
}

PageData html_finding(const Finding& finding) {
  constexpr std::size_t kLongestFrame = 120;
  const Explanation explanation = explanation_of(finding.code);
  PageData stacks = PageData::array();
  for (const FoldedStack& stack : finding.stacks) {
    const PageData lists = PageData::array(
        {html_list(stack.python, "frames", kLongestFrame), html_list(stack.native, "frames", kLongestFrame)});
    stacks.push_back(
        {{"ranks", html_text(name_ranks(stack.ranks))}, {"state", html_text(stack.state)}, {"lists", lists}});
  }
  return {{"code", name_of(finding.code)},
          {"severity", name_of(finding.severity)},
          {"label", label_of(finding)},
          {"summary", html_text(finding.summary, kLongestSentence)},
          {"details", html_list(finding.details, "details")},
          {"locations", html_locations(finding)},
          {"help", html_help(html_text(finding.help, kLongestSentence))},
          {"stacks", stacks},
          {"meaning", explanation.meaning},
          {"fixes", html_list({explanation.fixes.begin(), explanation.fixes.end()}, "fixes")}};
}

PageData html_notes(const Report& report) {
  std::vector<std::string> notes;
  if (has_evidence(report.diagnosis)) notes.push_back("evidence: " + describe_evidence(report));
  for (const std::string& remark : untold_remarks(report.diagnosis)) notes.push_back("note: " + remark);
  for (const Skipped& file : report.skipped)
    notes.push_back(fmt::format("skipped: {} {}", display_path(file.name), file.reason));
  return html_list(notes, "notes");
}

// Locations at one line share an excerpt.
PageData html_sources(const std::vector<Finding>& findings) {
  constexpr std::size_t kMaxExcerpts = 40;
  std::vector<std::vector<const Location*>> lines;
  for (const Finding& finding : findings) {
    for (const Location& location : finding.locations) {
      const auto same = std::ranges::find_if(lines, [&](const auto& line) {
        return line.front()->file == location.file && line.front()->line == location.line;
      });
      if (same == lines.end() && !location.source.empty() && lines.size() < kMaxExcerpts)
        lines.push_back({&location});
      else if (same != lines.end())
        same->push_back(&location);
    }
  }
  PageData sources;
  for (const auto& locations : lines) {
    const Location& location = *locations.front();
    const Excerpt excerpt = excerpt_around(location);
    if (excerpt.lines.empty()) continue;
    std::vector<std::string> labels;
    labels.reserve(locations.size());
    for (const Location* other : locations) labels.push_back(describe_location(*other));
    PageData code;
    for (std::uint32_t number = excerpt.first_line; const std::string& line : excerpt.lines) {
      code.push_back({{"tag", number == location.line ? "mark" : "span"},
                      {"number", fmt::format("{:5}", number)},
                      {"text", html_text(line)}});
      ++number;
    }
    sources.push_back({{"role", name_of(location.role)},
                       {"place", html_text(name_line(location))},
                       {"labels", html_text(fmt::format("{}", fmt::join(labels, "; ")), kLongestSentence)},
                       {"lines", code}});
  }
  return sources;
}

std::string fill_page(const PageData& data) {
  const auto [list, page] = kHtmlTemplates;
  inja::Environment environment;
  environment.set_html_autoescape(true);
  environment.set_trim_blocks(true);
  environment.set_search_included_templates_in_files(false);
  environment.include_template("list", environment.parse(list.second));
  return environment.render(page.second, data);
}

}  // namespace

std::string html_text(const std::string& text, std::size_t max_bytes) { return well_formed(clip(text, max_bytes)); }

PageData html_omission(std::size_t total, std::size_t shown, std::string_view noun) {
  return total <= shown ? PageData() : PageData("and " + count_of(total - shown, fmt::format("more {}", noun)));
}

std::string render_html(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  const Overview& overview = report.overview;
  const Finding* root = root_cause_in(diagnosis);
  PageData findings = PageData::array();
  for (const Finding& finding : diagnosis.findings | std::views::take(kMaxHtmlFindings))
    findings.push_back(html_finding(finding));
  return markup_without_log_commands(fill_page({
      {"title", has_alarm(diagnosis) ? html_text(diagnosis.findings.front().summary) : name_of(diagnosis.verdict)},
      {"verdict", name_of(diagnosis.verdict)},
      {"headline", has_alarm(diagnosis) ? PageData() : PageData(html_text(headline(report), kLongestSentence))},
      {"findings", findings},
      {"more_findings", html_omission(diagnosis.findings.size(), findings.size(), "finding")},
      {"notes", html_notes(report)},
      {"buckets", html_buckets(overview.models, root == nullptr ? Ranks{} : root->culprit_ranks)},
      {"mesh", html_mesh(overview.mesh, overview.groups)},
      {"graph", html_wait_graph(overview.groups)},
      {"calls", html_calls(overview.calls)},
      {"stacks", html_stacks(overview.groups)},
      {"sources", html_sources(diagnosis.findings)},
      {"version", WHYHANG_VERSION},
  }));
}

}  // namespace whyhang
