// A report, its formats, and where it goes.
#pragma once

#include <array>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/model/finding.h"
#include "analyzer/model/input.h"
#include "analyzer/views/buckets.h"
#include "analyzer/views/overview.h"
#include "analyzer/views/timeline.h"
#include "report/page.h"
#include "report/report_options.h"

namespace whyhang {

struct Report {
  Diagnosis diagnosis;
  std::vector<std::filesystem::path> sources;
  std::optional<std::vector<ModelBuckets>> buckets;
  std::string kind_of_sources = "traces";
  std::vector<Skipped> skipped;
  // The sink fills in the rest.
  Overview overview;  // this and the timeline for a format that needs them
  std::vector<RankTimeline> timeline;
  Severity fail_on = Severity::error;
};

std::string render_text(const Report& report, Palette palette = {});
std::string render_finding(const Finding& finding);
std::string render_json(const Report& report);
std::string render_sarif(const Report& report);
std::string render_junit(const Report& report);
std::string render_github(const Report& report);
std::string render_html(const Report& report);
std::string render_hosts(const Report& report);
std::string render_prometheus(const Report& report);
std::string render_perfetto(const Report& report);
// One element of the JSON report's `findings`.
std::string render_finding_as_json(const Finding& finding);

// The machines that have failed, in any attempt.
std::set<std::string> faulty_hosts(const Diagnosis& diagnosis);

struct OutputFormat {
  std::string_view name;  // for --format
  std::string (*render)(const Report& report, Palette palette);
  bool needs_overview = false;
  bool needs_timeline = false;
};

template <auto render>
std::string without_colours(const Report& report, Palette /*palette*/) {
  return render(report);
}

inline constexpr std::array kOutputFormats{
    OutputFormat{"text", render_text},
    OutputFormat{"json", without_colours<render_json>},
    OutputFormat{"sarif", without_colours<render_sarif>},
    OutputFormat{"junit", without_colours<render_junit>},
    OutputFormat{"github", without_colours<render_github>},
    OutputFormat{.name = "html", .render = without_colours<render_html>, .needs_overview = true},
    OutputFormat{"hosts", without_colours<render_hosts>},
    OutputFormat{"prometheus", without_colours<render_prometheus>},
    OutputFormat{.name = "perfetto", .render = without_colours<render_perfetto>, .needs_timeline = true},
};

// `jobs` are those that were diagnosed.
std::string render_report(Report report, const ReportOptions& options, std::span<const Job> jobs, Palette palette = {});

ExitCode exit_code_for(const Diagnosis& diagnosis, Severity fail_on);

// Relative to the current folder, if it is below that.
std::string display_path(const std::string& file);

class ReportSink {
 public:
  // Throws UsageError if the file cannot be created.
  explicit ReportSink(ReportOptions options);

  bool needs_stdout_alone() const { return options_.file.empty() && options_.format != "text"; }
  // Returns the exit code. Throws UsageError if the report cannot be written.
  int deliver(Report report, std::span<const Job> jobs = {});
  // What deliver() has written.
  const std::string& text() const { return text_; }
  // Writes a report that another command has delivered, unless it is for stdout.
  void copy_into_file(const std::string& text);

 private:
  [[noreturn]] void fail(int error) const;

  void write(const std::string& text);

  ReportOptions options_;
  std::string text_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

// The same XML or HTML, spelt so that a CI service finds no "::" or "##[" in it.
std::string markup_without_log_commands(std::string_view markup);
// In ASCII, so that the values stay as they are and yet nothing in them steers a terminal or a CI service.
inline constexpr int kOneLine = -1;
std::string write_json(const nlohmann::ordered_json& json, int indent = 2);

}  // namespace whyhang
