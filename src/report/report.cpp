#include "report/report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <iostream>
#include <nlohmann/json.hpp>

#include "trace/private_files.h"

namespace whyhang {

std::string render_report(Report report, const ReportOptions& options, std::span<const Job> jobs, Palette palette) {
  const auto* format = std::ranges::find(kOutputFormats, options.format, &OutputFormat::name);
  WHYHANG_ASSERT(format != kOutputFormats.end());
  if (format->needs_overview) report.overview = survey(jobs, report.diagnosis);
  if (format->needs_timeline && !jobs.empty())
    report.timeline = lay_out_timeline(job_in_question(jobs, report.diagnosis));
  report.fail_on = options.fail_on;
  return format->render(report, palette);
}

ExitCode exit_code_for(const Diagnosis& diagnosis, Severity fail_on) {
  const bool found =
      std::ranges::any_of(diagnosis.findings, [&](const Finding& finding) { return finding.severity >= fail_on; });
  if (found || diagnosis.verdict >= Verdict::failed) return kFound;
  return diagnosis.verdict == Verdict::inconclusive ? kTooLittleEvidence : kNothingFound;
}

std::string display_path(const std::string& file) {
  std::error_code error;
  const std::string here = std::filesystem::current_path(error).string() + "/";
  return !error && file.starts_with(here) ? file.substr(here.size()) : file;
}

ReportSink::ReportSink(ReportOptions options) : options_(std::move(options)), file_(nullptr, std::fclose) {
  if (options_.file.empty()) return;
  trace::Descriptor file = trace::FilePlace(options_.file.c_str()).open_for_output();
  if (file) file_.reset(fdopen(file.release(), "w"));
  if (!file_) fail(errno);
}

void ReportSink::fail(int error) const {
  throw UsageError(fmt::format("cannot write the report to {}: {}; point --report at another file",
                               options_.file.empty() ? "stdout" : options_.file.string(),
                               trace::describe_file_error(error)));
}

int ReportSink::deliver(Report report, std::span<const Job> jobs) {
  // Whoever reads a CI log wants the verdict there too, and it is not lost if the file cannot be written.
  const bool is_alarming = !report.diagnosis.findings.empty() || report.diagnosis.verdict != Verdict::healthy;
  if (file_ && is_alarming) std::cerr << render_text(report, Palette(stderr));

  const int exit_code = exit_code_for(report.diagnosis, options_.fail_on);
  text_ = render_report(std::move(report), options_, jobs, Palette(file_ ? file_.get() : stdout));
  write(text_);
  return exit_code;
}

void ReportSink::copy_into_file(const std::string& text) {
  if (file_) write(text);
}

void ReportSink::write(const std::string& text) {
  std::FILE* stream = file_ ? file_.get() : stdout;
  if (std::fwrite(text.data(), 1, text.size(), stream) != text.size() || std::fflush(stream) != 0) fail(errno);
  if (file_ && std::fclose(file_.release()) != 0) fail(errno);
}

std::string markup_without_log_commands(std::string_view markup) {
  std::string result;
  for (const char letter : markup) result += letter == ':' && result.ends_with(':') ? "&#58;" : std::string(1, letter);
  return trace::without_log_commands(result, "&#35;");
}

std::string write_json(const nlohmann::ordered_json& json, int indent) {
  const std::string text = json.dump(indent, ' ', true, nlohmann::ordered_json::error_handler_t::replace);
  return trace::without_log_commands(text, "\\u0023") + "\n";
}

}  // namespace whyhang
