#include "cli/selftest/outcome.h"

#include <fmt/format.h>

#include <deque>
#include <fstream>

#include "report/page.h"

namespace whyhang::cli::selftest {
namespace {

std::string describe_finding(const Json& finding) {
  std::string text =
      fmt::format("\n{}[{}] blames ranks {}: {}", finding.value("severity", ""), finding.value("code", ""),
                  finding.at("culprit_ranks").dump(), finding.value("summary", ""));
  for (const Json& detail : finding.at("details")) text += "\n  " + detail.get<std::string>();
  for (const Json& place : finding.at("locations")) {
    text += fmt::format("\n  {} {} at {}:{}: {}", place.value("role", ""), place.at("ranks").dump(),
                        std::filesystem::path(place.value("file", "")).filename().string(), place.value("line", 0),
                        place.value("label", ""));
  }
  return text;
}

}  // namespace

std::vector<Json> Outcome::alarms() const {
  std::vector<Json> found;
  if (report.is_null()) return found;
  for (const Json& finding : report.at("findings")) {
    if (finding.at("severity") != "note") found.push_back(finding);
  }
  return found;
}

std::string Outcome::describe() const {
  std::string text = failure.empty() ? "" : "\n" + failure;
  if (!report.is_null()) {
    text += "\nthe verdict was " + verdict();
    for (const Json& finding : alarms()) text += describe_finding(finding);
    for (const Json& remark : report.at("evidence").at("remarks")) text += "\nnote: " + remark.get<std::string>();
  }
  const auto add_tail = [&](const std::string& log) {
    if (const std::string tail = tail_of(folder / log); !tail.empty()) text += fmt::format("\n{} ends:{}", log, tail);
  };
  if (report.is_null()) add_tail("command.log");  // which otherwise only repeats the report
  add_tail(fmt::format("rank-{}.log", telling_rank));
  return text;
}

Json read_json(const std::filesystem::path& path) {
  Json json = Json::parse(std::ifstream(path), nullptr, /*allow_exceptions=*/false);
  return json.is_discarded() ? Json() : json;
}

std::string tail_of(const std::filesystem::path& log) {
  constexpr std::size_t kLines = 16;
  constexpr std::size_t kLongestLine = 300;
  std::deque<std::string> lines;
  std::ifstream file(log);
  for (std::string line; std::getline(file, line);) {
    // PyTorch follows an error with dozens of native frames, and Python a crash with its modules.
    if (line.empty() || line.starts_with("frame #") || line.starts_with("Extension modules:")) continue;
    lines.push_back(well_formed(line.substr(0, kLongestLine)));
    if (lines.size() > kLines) lines.pop_front();
  }
  std::string tail;
  for (const std::string& line : lines) tail += "\n  " + line;
  return tail;
}

}  // namespace whyhang::cli::selftest
