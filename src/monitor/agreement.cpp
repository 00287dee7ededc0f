#include "monitor/agreement.h"

#include <fmt/format.h>

#include <utility>

#include "analyzer/views/overview.h"

namespace whyhang {

std::string gist_of(const Finding& finding) {
  const bool may_move = finding.locations.empty() || !finding.stacks.empty();
  return fmt::format("{} {} {}", name_of(finding.code), ranges_of(finding.culprit_ranks),
                     may_move ? 0 : finding.locations.front().line);
}

bool Agreement::confirms(const Diagnosis& diagnosis) {
  constexpr std::chrono::seconds kLongestWaitForLateRanks{1};
  const auto now = std::chrono::steady_clock::now();
  const Finding* root = root_cause_in(diagnosis);
  const std::string before = std::exchange(gist_, root == nullptr || root->is_latent() ? "" : gist_of(*root));
  if (before.empty()) first_seen_ = now;
  if (root == nullptr || before.empty() || before != gist_) return false;
  return !root->may_sharpen || now - first_seen_ >= kLongestWaitForLateRanks;
}

}  // namespace whyhang
