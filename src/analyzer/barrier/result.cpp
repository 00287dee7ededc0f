#include <algorithm>

#include "analyzer/barrier/check.h"

namespace whyhang::barrier {

bool Result::can_hang() const {
  return std::ranges::any_of(findings,
                             [](const Finding& finding) { return finding.witness && finding.witness->hangs; });
}

Verdict Result::verdict() const {
  if (!findings.empty() && findings.front().severity != Severity::note) return Verdict::hazard;
  return tally.analysed == 0 ? Verdict::inconclusive : Verdict::healthy;
}

void Result::add(Result other) {
  tally += other.tally;
  std::ranges::move(other.findings, std::back_inserter(findings));
  std::ranges::stable_sort(findings, std::greater(), [](const Finding& finding) {
    return std::pair(finding.severity, finding.witness.has_value());
  });
}

}  // namespace whyhang::barrier
