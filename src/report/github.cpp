// Workflow commands, which GitHub Actions turns into annotations.
#include <fmt/format.h>

#include <map>
#include <sstream>

#include "analyzer/model/words.h"
#include "report/report.h"
#include "report/repository.h"
#include "report/wording.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxAnnotations = 10;  // of one severity; GitHub drops the rest

std::string escape_command(std::string_view text, std::string_view special) {
  std::string result;
  for (const char letter : well_formed(text))
    result +=
        special.find(letter) == std::string_view::npos ? std::string{letter} : fmt::format("%{:02X}", int{letter});
  return trace::without_log_commands(result, "\\#");
}

std::string annotation(Severity severity, const std::string& place, const std::string& title, const std::string& text) {
  std::string message;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);)
    message += (message.empty() ? "" : "%0A") + escape_command(line, "%");
  return fmt::format("::{} {}title={}::{}\n", severity == Severity::note ? "notice" : name_of(severity), place,
                     escape_command("whyhang " + title, "%:,"), message);
}

std::string place_of(const Finding& finding, const Repository& repository) {
  const Location* location = repository.primary_location(finding);
  const auto path = location == nullptr ? std::nullopt : repository.path_of(location->file);
  if (!path) return "";
  return fmt::format("file={},{}", escape_command(*path, "%:,"),
                     location->line == 0 ? "" : fmt::format("line={},", location->line));
}

}  // namespace

std::string render_github(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  const Repository repository;
  std::string text;
  std::map<Severity, std::size_t> counts;
  if (!has_alarm(diagnosis) && diagnosis.verdict != Verdict::healthy) {
    std::string message = well_formed(headline(report));
    for (const std::string& remark : diagnosis.remarks) message += "\nnote: " + well_formed(remark);
    text += annotation(Severity::error, "", std::string(name_of(diagnosis.verdict)), message);
  }
  std::size_t omitted = 0;
  for (const Finding& finding : diagnosis.findings) {
    if (++counts[finding.severity] > kMaxAnnotations) {
      ++omitted;
      continue;
    }
    text += annotation(finding.severity, place_of(finding, repository), std::string(name_of(finding.code)),
                       render_finding(finding));
  }
  // Nothing of the job's goes on this line, where the runner would take it for a command.
  return text +
         fmt::format("whyhang: {}, {}{}\n", name_of(diagnosis.verdict), count_of(diagnosis.findings.size(), "finding"),
                     omitted == 0
                         ? ""
                         : fmt::format("; GitHub has no room for {} of them, which --format sarif lists", omitted));
}

}  // namespace whyhang
