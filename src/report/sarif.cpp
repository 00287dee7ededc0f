// SARIF 2.1.0, for code scanning.
#include <fmt/format.h>

#include <cctype>
#include <nlohmann/json.hpp>

#include "analyzer/rules/explanations.h"
#include "report/report.h"
#include "report/repository.h"
#include "report/wording.h"
#include "trace/hash.h"

namespace whyhang {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kBaseId = "SRCROOT";

std::string encode_uri(const std::string& path) {
  std::string uri;
  for (const char letter : path) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool is_safe = std::isalnum(byte) != 0 || std::string_view("/-._~").find(letter) != std::string_view::npos;
    uri += is_safe ? std::string{letter} : fmt::format("%{:02X}", byte);
  }
  return uri;
}

// In a message, braces mark placeholders and [text](target) is a link.
Json message_of(const std::vector<std::string>& lines) {
  std::string text;
  for (const std::string& line : lines) {
    if (!text.empty()) text += '\n';
    for (const char letter : well_formed(line)) {
      if (letter == '(' && text.ends_with(']')) text += ' ';
      text.append(letter == '{' || letter == '}' ? 2 : 1, letter);
    }
  }
  return {{"text", text}};
}

Json artifact_of(const std::string& file, const Repository& repository) {
  if (const auto path = repository.path_of(file)) return {{"uri", encode_uri(*path)}, {"uriBaseId", kBaseId}};
  return {{"uri", (file.starts_with('/') ? "file://" : "") + encode_uri(file)}};
}

Json sarif_location(const Location& location, const Repository& repository) {
  Json physical{{"artifactLocation", artifact_of(location.file, repository)}};
  if (location.line != 0) physical["region"] = {{"startLine", location.line}};
  return {{"physicalLocation", physical}, {"message", message_of({describe_location(location)})}};
}

// Leaves out ranks, steps and line numbers, which change while the fault stays the same.
std::string fingerprint_of(const Finding& finding, const Location* location, const Repository& repository) {
  trace::Hash hash;
  hash.add(name_of(finding.code));
  if (location != nullptr) hash.add(repository.path_of(location->file).value_or(location->file)).add(location->source);
  if (finding.kernel) hash.add(finding.kernel->name);
  for (const std::string& parameter : finding.parameters) hash.add(parameter);
  return fmt::format("{:016x}", hash.value());
}

Json result_of(const Finding& finding, const Report& report, const Repository& repository) {
  std::vector<std::string> lines{finding.summary};
  lines.insert(lines.end(), finding.details.begin(), finding.details.end());
  lines.push_back("help: " + finding.help);
  const Location* primary = repository.primary_location(finding);
  Json locations = Json::array();
  Json related = Json::array();
  for (const Location& location : finding.locations) {
    if (location.file.empty()) continue;
    Json json = sarif_location(location, repository);
    if (&location != primary) json["id"] = related.size();
    (&location == primary ? locations : related).push_back(json);
  }
  // Code scanning wants a location for every result, so the evidence stands in.
  if (primary == nullptr && !report.sources.empty())
    locations.push_back(sarif_location({.file = report.sources.front().string(), .label = "the evidence"}, repository));
  return {{"ruleId", name_of(finding.code)},
          {"level", name_of(finding.severity)},
          {"message", message_of(lines)},
          {"locations", locations},
          {"relatedLocations", related},
          {"partialFingerprints", {{"whyhang/v1", fingerprint_of(finding, primary, repository)}}},
          {"properties",
           {{"culprit_ranks", finding.culprit_ranks},
            {"waiting_ranks", finding.waiting_ranks},
            {"proven", finding.basis != Basis::stall}}}};
}

Json rule_of(const Explanation& explanation) {
  return {{"id", name_of(explanation.code)},
          {"shortDescription", message_of({std::string(explanation.title)})},
          {"fullDescription", message_of({std::string(explanation.meaning)})},
          {"help", message_of({explanation.fixes.begin(), explanation.fixes.end()})}};
}

}  // namespace

std::string render_sarif(const Report& report) {
  const Diagnosis& diagnosis = report.diagnosis;
  const Repository repository;
  Json rules = Json::array();
  for (const Explanation& explanation : explanations()) rules.push_back(rule_of(explanation));
  Json results = Json::array();
  for (const Finding& finding : diagnosis.findings) results.push_back(result_of(finding, report, repository));
  Json notifications = Json::array();
  const bool is_unexplained = !has_alarm(diagnosis) && diagnosis.verdict != Verdict::healthy;
  if (is_unexplained) notifications.push_back({{"level", "error"}, {"message", message_of({headline(report)})}});
  for (const std::string& remark : diagnosis.remarks)
    notifications.push_back({{"level", "note"}, {"message", message_of({remark})}});

  const Json invocation{{"executionSuccessful", !is_unexplained}, {"toolExecutionNotifications", notifications}};
  const Json run{
      {"tool", {{"driver", {{"name", "whyhang"}, {"version", WHYHANG_VERSION}, {"rules", rules}}}}},
      {"originalUriBaseIds", {{kBaseId, {{"uri", "file://" + encode_uri((repository.top() / "").string())}}}}},
      {"invocations", Json::array({invocation})},
      {"results", results},
      {"properties", {{"verdict", name_of(diagnosis.verdict)}}}};
  const Json log{
      {"$schema", "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"},
      {"version", "2.1.0"},
      {"runs", Json::array({run})}};
  return write_json(log);
}

}  // namespace whyhang
