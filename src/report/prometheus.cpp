// Prometheus's text format, for node_exporter's textfile collector. That merges all files of a node, so each series
// names its job's folder.
#include <fmt/format.h>

#include <map>
#include <nlohmann/json.hpp>

#include "report/report.h"

namespace whyhang {
namespace {

// A label must be UTF-8, and knows only the escapes for a quote, a backslash and a line's end.
std::string label(std::string_view name, std::string_view value) {
  const nlohmann::json text = printable(value);
  return fmt::format(",{}={}", name, text.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

class Gauges {
 public:
  explicit Gauges(std::string_view folder) : job_(label("traces", folder).substr(1)) {}

  void add(std::string_view name, std::string_view meaning, const std::map<std::string, double>& values_by_labels) {
    if (values_by_labels.empty()) return;
    text_ += fmt::format("# HELP whyhang_{0} {1}\n# TYPE whyhang_{0} gauge\n", name, meaning);
    for (const auto& [labels, value] : values_by_labels)
      text_ += fmt::format("whyhang_{}{{{}{}}} {:.15g}\n", name, job_, labels, value);
  }
  void add_one(std::string_view name, std::string_view meaning, std::optional<double> value) {
    if (value) add(name, meaning, {{"", *value}});
  }
  const std::string& text() const { return text_; }

 private:
  std::string job_;
  std::string text_;
};

}  // namespace

std::string render_prometheus(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  std::map<std::string, double> states;
  for (int index = 0; index <= static_cast<int>(Verdict::hang); ++index) {
    const auto verdict = static_cast<Verdict>(index);
    states[label("state", name_of(verdict))] = verdict == diagnosis.verdict ? 1 : 0;
  }
  std::map<std::string, double> findings;
  for (const Finding& finding : diagnosis.findings)
    ++findings[label("code", name_of(finding.code)) + label("severity", name_of(finding.severity))];
  std::map<std::string, double> hosts;
  for (const std::string& host : faulty_hosts(diagnosis)) hosts[label("host", host)] = 1;

  Gauges gauges(report.sources.empty() ? "" : std::filesystem::absolute(report.sources.front()).string());
  gauges.add("state", "1 for the verdict on the job, and 0 for the others.", states);
  gauges.add_one("running", "1 while any rank runs.", diagnosis.running ? 1 : 0);
  gauges.add_one("attempt", "How often the job has been restarted.", diagnosis.attempt);
  gauges.add_one("ranks_recorded", "The ranks that have left evidence.", static_cast<double>(diagnosis.ranks_recorded));
  gauges.add_one("ranks_expected", "The ranks that the job has.", static_cast<double>(diagnosis.ranks_expected));
  gauges.add_one("step", "The step that all ranks have reached.", diagnosis.step);
  gauges.add_one("time_since_progress_seconds", "The time since any rank made a call.",
                 diagnosis.seconds_since_progress);
  gauges.add("findings", "The findings of each code and severity.", findings);
  gauges.add("faulty_host", "1 for each machine that has failed.", hosts);
  return gauges.text();
}

}  // namespace whyhang
