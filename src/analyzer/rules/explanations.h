// The long text of each finding. `whyhang explain`, docs/codes.md, SARIF's rules and the HTML report are made from it.
#pragma once

#include <string_view>
#include <vector>

#include "analyzer/model/finding.h"

namespace whyhang {

struct Explanation {
  Code code{};
  std::string_view family;
  std::string_view title;
  std::string_view meaning;
  std::string_view language;  // of the example
  std::string_view example;
  std::vector<std::string_view> fixes;
};

// Each is defined beside the code's main rule.
#define WHYHANG_DECLARE_EXPLANATION(name, spelling) Explanation explanation_of_##name();
WHYHANG_FINDING_CODES(WHYHANG_DECLARE_EXPLANATION)

Explanation explanation_of(Code code);
// In the order of the codes.
std::vector<Explanation> explanations();

}  // namespace whyhang
