#include "analyzer/rules/explanations.h"

#include <array>

namespace whyhang {

std::vector<Explanation> explanations() {
#define WHYHANG_CODE_EXPLANATION(name, spelling) explanation_of_##name(),
  return {WHYHANG_FINDING_CODES(WHYHANG_CODE_EXPLANATION)};
}

Explanation explanation_of(Code code) {
#define WHYHANG_CODE_EXPLAINER(name, spelling) &explanation_of_##name,
  constexpr std::array kByCode{WHYHANG_FINDING_CODES(WHYHANG_CODE_EXPLAINER)};
  return kByCode.at(static_cast<std::size_t>(code))();
}

}  // namespace whyhang
