#include "analyzer/rules/explanations.h"

namespace whyhang {

std::vector<Explanation> explanations() {
#define WHYHANG_CODE_EXPLANATION(name, spelling) explanation_of_##name(),
  return {WHYHANG_FINDING_CODES(WHYHANG_CODE_EXPLANATION)};
}

Explanation explanation_of(Code code) { return explanations().at(static_cast<std::size_t>(code)); }

}  // namespace whyhang
