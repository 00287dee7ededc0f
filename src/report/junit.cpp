// A test case for each finding. The suite fails exactly when the command's exit code is not zero.
#include <fmt/format.h>

#include "report/markup.h"
#include "report/repository.h"
#include "report/wording.h"

namespace whyhang {
namespace {

std::string outcome_element(std::string_view tag, std::string_view type, const std::string& message,
                            const std::string& text) {
  const std::string attributes =
      tag == "system-out" ? "" : fmt::format(R"( type="{}" message="{}")", type, escape_markup(message));
  return fmt::format("      <{0}{1}>{2}</{0}>\n", tag, attributes, escape_markup_lines(text));
}

std::string test_case(const std::string& name, const std::string& place, const std::string& outcome) {
  return fmt::format("    <testcase classname=\"whyhang\" name=\"{}\" time=\"0\"{}>\n{}    </testcase>\n",
                     escape_markup(name), place, outcome);
}

std::string finding_case(const Finding& finding, bool fails, const Repository& repository) {
  std::string name(name_of(finding.code));
  std::string place;
  if (const Location* location = repository.primary_location(finding)) {
    const std::string file = repository.path_of(location->file).value_or(location->file);
    name += fmt::format(" at {}:{}", file, location->line);
    place = fmt::format(R"( file="{}" line="{}")", escape_markup(file), location->line);
  }
  if (finding.kernel) name += " in " + finding.kernel->name;
  return test_case(name, place,
                   outcome_element(fails ? "failure" : "system-out", name_of(finding.code), finding.summary,
                                   render_finding(finding)));
}

}  // namespace

std::string render_junit(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  const Repository repository;
  std::string cases;
  std::size_t tests = diagnosis.findings.size();
  std::size_t failures = 0;
  std::size_t errors = 0;
  for (const Finding& finding : diagnosis.findings) {
    const bool fails = finding.severity >= report.fail_on;
    failures += fails ? 1 : 0;
    cases += finding_case(finding, fails, repository);
  }
  if (failures == 0) {
    const ExitCode status = exit_code_for(diagnosis, report.fail_on);
    ++tests;
    failures = status == kFound ? 1 : 0;
    errors = status == kTooLittleEvidence ? 1 : 0;
    cases += test_case("verdict", "",
                       outcome_element(failures > 0 ? "failure"
                                       : errors > 0 ? "error"
                                                    : "system-out",
                                       name_of(diagnosis.verdict), headline(report), render_text(report)));
  }
  return fmt::format(
      R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites {0}>
  <testsuite {0} skipped="0">
{1}    <system-out>{2}</system-out>
  </testsuite>
</testsuites>
)",
      fmt::format(R"(name="whyhang" tests="{}" failures="{}" errors="{}" time="0")", tests, failures, errors), cases,
      escape_markup("evidence: " + describe_evidence(report)));
}

}  // namespace whyhang
