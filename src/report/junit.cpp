// A test case for each finding. The suite fails exactly when the command's exit code is not zero.
#include <fmt/format.h>

#include <pugixml.hpp>
#include <sstream>

#include "report/report.h"
#include "report/repository.h"
#include "report/wording.h"

namespace whyhang {
namespace {

void set_attribute(pugi::xml_node node, const char* name, std::string_view value) {
  node.append_attribute(name) = well_formed(value).c_str();
}

pugi::xml_node add_case(pugi::xml_node suite, const std::string& name) {
  pugi::xml_node test = suite.append_child("testcase");
  set_attribute(test, "classname", "whyhang");
  set_attribute(test, "name", name);
  set_attribute(test, "time", "0");
  return test;
}

// `problem` is "failure", "error" or null.
void add_outcome(pugi::xml_node test, const char* problem, std::string_view type, const std::string& message,
                 const std::string& text) {
  pugi::xml_node outcome = test.append_child(problem != nullptr ? problem : "system-out");
  if (problem != nullptr) {
    set_attribute(outcome, "type", type);
    set_attribute(outcome, "message", message);
  }
  std::string content;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) content += well_formed(line) + "\n";
  outcome.text() = content.c_str();
}

void add_finding_case(pugi::xml_node suite, const Finding& finding, bool fails, const Repository& repository) {
  const Location* location = repository.primary_location(finding);
  const std::string file = location == nullptr ? "" : repository.path_of(location->file).value_or(location->file);
  const pugi::xml_node test =
      add_case(suite, fmt::format("{}{}{}", name_of(finding.code),
                                  location == nullptr ? "" : fmt::format(" at {}:{}", file, location->line),
                                  finding.kernel ? " in " + finding.kernel->name : ""));
  if (location != nullptr) {
    set_attribute(test, "file", file);
    set_attribute(test, "line", std::to_string(location->line));
  }
  add_outcome(test, fails ? "failure" : nullptr, name_of(finding.code), finding.summary, render_finding(finding));
}

}  // namespace

std::string render_junit(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  const Repository repository;
  pugi::xml_document document;
  pugi::xml_node suite = document.append_child("testsuites").append_child("testsuite");
  for (const Finding& finding : diagnosis.findings)
    add_finding_case(suite, finding, finding.severity >= report.fail_on, repository);
  if (!suite.select_node("testcase/failure")) {
    const ExitCode status = exit_code_for(diagnosis, report.fail_on);
    const char* problem = status == kFound ? "failure" : status == kTooLittleEvidence ? "error" : nullptr;
    add_outcome(add_case(suite, "verdict"), problem, name_of(diagnosis.verdict), headline(report), render_text(report));
  }
  for (pugi::xml_node node : {suite.parent(), suite}) {
    set_attribute(node, "name", "whyhang");
    for (const auto& [name, path] :
         {std::pair("tests", "testcase"), {"failures", "testcase/failure"}, {"errors", "testcase/error"}})
      node.append_attribute(name) = suite.select_nodes(path).size();
    set_attribute(node, "time", "0");
  }
  set_attribute(suite, "skipped", "0");
  suite.append_child("system-out").text() = well_formed("evidence: " + describe_evidence(report)).c_str();
  std::ostringstream xml;
  xml << R"(<?xml version="1.0" encoding="UTF-8"?>)" << '\n';
  document.print(xml, "  ");
  return markup_without_log_commands(xml.str());
}

}  // namespace whyhang
