// One file with no script and nothing to fetch, since clusters are often offline.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analyzer/model/words.h"
#include "analyzer/rules/explanations.h"
#include "report/html/parts.h"
#include "report/html/style.h"
#include "report/markup.h"
#include "report/page.h"
#include "report/wording.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxHtmlFindings = 20;
constexpr std::size_t kMaxHtmlLines = 40;
constexpr std::size_t kLongestSentence = 1000;

std::string html_list(const std::vector<std::string>& lines, std::string_view kind,
                      std::size_t most_bytes = kLongestSentence) {
  std::string items;
  const std::size_t shown = std::min(lines.size(), kMaxHtmlLines);
  for (std::size_t index = 0; index < shown; ++index) items += "<li>" + html_text(lines[index], most_bytes) + "</li>";
  return lines.empty()
             ? ""
             : fmt::format("<ul class=\"{}\">{}</ul>{}\n", kind, items, html_omission(lines.size(), shown, "line"));
}

std::string html_locations(const Finding& finding) {
  const bool has_files = has_any_file(finding.locations);
  std::vector<Location> locations = finding.locations;
  std::ranges::stable_partition(locations, [](const Location& location) { return location.label != kHostWaitLabel; });
  std::string rows;
  const Ranks* previous = nullptr;
  for (const Location& location : locations) {
    const bool continues = location.ranks.empty() || (previous != nullptr && *previous == location.ranks);
    previous = &location.ranks;
    const std::string line = has_files ? name_line(location) : "";
    rows += fmt::format(
        R"(<tr class="{}"><th>{}</th><td>{}</td><td title="{}"><code>{}</code></td><td><code>{}</code></td><td>{}</td></tr>)"
        "\n",
        name_of(location.role), continues ? "" : html_text(name_ranks_briefly(location.ranks)),
        continues ? "" : html_text(describe_role(finding, location)), html_text(line),
        html_text(std::string(base_name(line))), html_text(location.source), html_text(label_beside_source(location)));
  }
  return rows.empty() ? "" : "<div class=\"scroll\"><table>" + rows + "</table></div>\n";
}

// Help puts commands between backticks.
std::string html_help(const std::string& help) {
  std::string html = html_text(help, kLongestSentence);
  for (std::size_t open = html.find('`'); open != std::string::npos; open = html.find('`', open)) {
    const std::size_t close = html.find('`', open + 1);
    if (close == std::string::npos) break;
    html.replace(close, 1, "</code>").replace(open, 1, "<code>");
  }
  return html;
}

std::string html_finding(const Finding& finding) {
  const Explanation explanation = explanation_of(finding.code);
  std::string stacks;
  for (const FoldedStack& stack : finding.stacks) {
    stacks += fmt::format("<details><summary>The stack of {}, {}</summary>{}{}</details>\n",
                          html_text(name_ranks(stack.ranks)), html_text(stack.state),
                          html_list(stack.python, "frames", 120), html_list(stack.native, "frames", 120));
  }
  return fmt::format(R"(<article class="{}"><p class="code">{}</p><h2>{}</h2>
{}{}<p class="help"><b>help:</b> {}</p>
{}<details><summary>What {} means</summary><p>{}</p>{}</details></article>
)",
                     name_of(finding.severity), label_of(finding), html_text(finding.summary, kLongestSentence),
                     html_list(finding.details, "details"), html_locations(finding), html_help(finding.help), stacks,
                     name_of(finding.code), escape_markup(explanation.meaning),
                     html_list({explanation.fixes.begin(), explanation.fixes.end()}, "fixes"));
}

std::string html_verdict(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  std::string body =
      fmt::format("<h1>whyhang <span class=\"verdict {0}\">{0}</span></h1>\n", name_of(diagnosis.verdict));
  if (!has_alarm(diagnosis)) body += "<h2>" + html_text(headline(report), kLongestSentence) + "</h2>\n";
  const std::size_t shown = std::min(diagnosis.findings.size(), kMaxHtmlFindings);
  for (std::size_t index = 0; index < shown; ++index) body += html_finding(diagnosis.findings[index]);
  std::vector<std::string> notes;
  if (has_evidence(diagnosis)) notes.push_back("evidence: " + describe_evidence(report));
  for (const std::string& remark : untold_remarks(diagnosis)) notes.push_back("note: " + remark);
  for (const Skipped& file : report.skipped)
    notes.push_back(fmt::format("skipped: {} {}", display_path(file.name), file.reason));
  return fmt::format("<section id=\"verdict\">{}{}{}</section>\n", body,
                     html_omission(diagnosis.findings.size(), shown, "finding"), html_list(notes, "notes"));
}

// Locations at one line share an excerpt.
std::string html_sources(const std::vector<Finding>& findings) {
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
  std::string body;
  for (const auto& locations : lines) {
    const Location& location = *locations.front();
    const Excerpt excerpt = excerpt_around(location);
    if (excerpt.lines.empty()) continue;
    std::vector<std::string> labels;
    labels.reserve(locations.size());
    for (const Location* other : locations) labels.push_back(describe_location(*other));
    std::string code;
    for (std::uint32_t number = excerpt.first_line; const std::string& line : excerpt.lines) {
      code += fmt::format("<{0}><i>{1:5}</i>  {2}\n</{0}>", number == location.line ? "mark" : "span", number,
                          html_text(line));
      ++number;
    }
    body += fmt::format("<figure class=\"{}\"><figcaption><code>{}</code> {}</figcaption><pre>{}</pre></figure>\n",
                        name_of(location.role), html_text(name_line(location)),
                        html_text(fmt::format("{}", fmt::join(labels, "; ")), kLongestSentence), code);
  }
  return html_section("source", "Source", body);
}

}  // namespace

std::string html_text(const std::string& text, std::size_t most_bytes) { return escape_markup(clip(text, most_bytes)); }

std::string html_section(std::string_view id, std::string_view title, const std::string& body) {
  return body.empty() ? "" : fmt::format("<section id=\"{}\"><h2>{}</h2>\n{}</section>\n", id, title, body);
}

std::string html_omission(std::size_t total, std::size_t shown, std::string_view noun) {
  return total <= shown
             ? ""
             : fmt::format("<p class=\"faint\">and {}</p>", count_of(total - shown, fmt::format("more {}", noun)));
}

std::string render_html(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  const Overview& overview = report.overview;
  const Finding* root = root_cause_in(diagnosis);
  return fmt::format(
      R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>whyhang: {}</title>
<style>{}</style></head>
<body>
{}{}{}{}{}{}<footer class="faint">whyhang {}</footer>
</body></html>
)",
      has_alarm(diagnosis) ? html_text(diagnosis.findings.front().summary) : std::string(name_of(diagnosis.verdict)),
      kHtmlStyle, html_verdict(report), html_buckets(overview.models, root == nullptr ? Ranks{} : root->culprit_ranks),
      html_wait_graph(overview.groups), html_calls(overview.calls), html_stacks(overview.groups),
      html_sources(diagnosis.findings), WHYHANG_VERSION);
}

}  // namespace whyhang
