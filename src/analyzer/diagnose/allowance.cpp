#include "analyzer/diagnose/allowance.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace whyhang {
namespace {

#define WHYHANG_CODE_VALUE(name, spelling) Code::name,
constexpr std::array kAllCodes{WHYHANG_FINDING_CODES(WHYHANG_CODE_VALUE)};

// Names of outputs are full of brackets, so only * and ? are special.
bool matches_pattern(const std::string& pattern, const std::string& text) {
  std::string escaped;
  for (const char letter : pattern)
    escaped += letter == '[' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
  return fnmatch(escaped.c_str(), text.c_str(), 0) == 0;
}

}  // namespace

Allowance parse_allowance(std::string_view text) {
  const std::size_t colon = std::min(text.find(':'), text.size());
  std::vector<std::string_view> names;
  for (const Code code : kAllCodes) {
    if (name_of(code) == text.substr(0, colon))
      return {code, std::string(text.substr(std::min(colon + 1, text.size())))};
    names.push_back(name_of(code));
  }
  throw std::invalid_argument(fmt::format("cannot allow \"{}\": give CODE or CODE:PATTERN, where CODE is one of {}",
                                          text, fmt::join(names, ", ")));
}

bool accept_if_allowed(Finding& finding, const Allowances& allowances) {
  const auto is_allowed = [&](const std::string& text) {
    return std::ranges::any_of(allowances, [&](const Allowance& allowance) {
      return allowance.code == finding.code &&
             (allowance.pattern.empty() || matches_pattern(allowance.pattern, text) ||
              matches_pattern(allowance.pattern + ".*", text) || matches_pattern("*/" + allowance.pattern, text));
    });
  };
  const auto are_allowed = [&](const std::vector<std::string>& names) {
    return !names.empty() && std::ranges::all_of(names, is_allowed);
  };
  const auto is_at_allowed_line = [&](const Location& location) {
    return is_allowed(location.file) || is_allowed(fmt::format("{}:{}", location.file, location.line));
  };
  // A mismatch looks like a hang until it has completed.
  const bool may_be_meant = finding.verdict <= Verdict::hazard ||
                            (finding.code == Code::collective_mismatch && finding.verdict == Verdict::hang);
  const bool is_named = std::ranges::any_of(allowances,
                                            [&](const Allowance& allowance) {
                                              return allowance.code == finding.code && allowance.pattern.empty();
                                            }) ||
                        are_allowed(finding.parameters) || are_allowed(finding.outputs) ||
                        std::ranges::any_of(finding.locations, is_at_allowed_line);
  if (!may_be_meant || !is_named) return false;
  finding.severity = Severity::note;
  finding.verdict = Verdict::healthy;
  finding.details.emplace_back("--allow accepts this");
  return true;
}

}  // namespace whyhang
