// A report, its formats, and where it goes.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/buckets.h"
#include "analyzer/model/finding.h"
#include "analyzer/model/skipped.h"
#include "analyzer/overview.h"
#include "cli/report/palette.h"
#include "cli/report/report_options.h"

namespace whyhang::cli {

struct Report {
  Diagnosis diagnosis;
  std::vector<std::filesystem::path> sources;
  std::optional<std::vector<ModelBuckets>> buckets;
  std::string kind_of_sources = "traces";
  std::vector<Skipped> skipped;
  Overview overview;  // only for HTML
};

std::string render_text(const Report& report, Palette palette = {});
std::string render_finding(const Finding& finding);
std::string render_json(const Report& report);
std::string render_sarif(const Report& report);
std::string render_junit(const Report& report, Severity fail_on);
std::string render_github(const Report& report);
std::string render_html(const Report& report);

ExitCode exit_code_for(const Diagnosis& diagnosis, Severity fail_on);

// Relative to the current folder, if it is below that.
std::string display_path(const std::string& file);

class ReportSink {
 public:
  // Throws UsageError if the file cannot be created.
  explicit ReportSink(ReportOptions options);

  bool needs_stdout_alone() const { return options_.file.empty() && options_.format != Format::text; }
  // Returns the exit code. `jobs` are those that were diagnosed. Throws UsageError if the report cannot be written.
  int deliver(Report report, std::span<const Job> jobs = {});

 private:
  std::string render(const Report& report) const;
  [[noreturn]] void fail(int error) const;

  ReportOptions options_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace whyhang::cli
