#include "analyzer/model/finding.h"

#include <array>

namespace whyhang {
namespace {

template <typename Enum, typename... Names>
std::string_view pick(Enum value, Names... names) {
  return std::array<std::string_view, sizeof...(Names)>{names...}.at(static_cast<std::size_t>(value));
}

}  // namespace

#define WHYHANG_CODE_SPELLING(name, spelling) , spelling
std::string_view name_of(Code code) { return pick(code WHYHANG_FINDING_CODES(WHYHANG_CODE_SPELLING)); }
std::string_view name_of(Severity severity) { return pick(severity, "note", "warning", "error"); }
std::string_view name_of(Role role) { return pick(role, "culprit", "caller", "origin", "branch", "waiting"); }
std::string_view name_of(Verdict verdict) {
  return pick(verdict, "healthy", "inconclusive", "hazard", "failed", "hang");
}

}  // namespace whyhang
