#include "analyzer/diagnose/summaries.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "analyzer/model/words.h"
#include "analyzer/rules/explanations.h"

namespace whyhang {

void extend_to_summaries(Finding& finding, const Job& job) {
  constexpr std::size_t kRanksThatSpeakForAState = 8;
  if (std::ranges::none_of(job.processes, &Process::is_summary)) return;
  finding.rests_on_histories = finding.rests_on_histories || explanation_of(finding.code).family == "DDP";
  if (!finding.rests_on_histories) return;
  struct Votes {
    std::size_t blamed = 0;
    std::size_t others = 0;
  };
  std::unordered_map<std::uint64_t, Votes> by_state;
  for (const Process& process : job.processes) {
    if (process.is_summary || process.state_digest == 0) continue;
    Votes& votes = by_state[process.state_digest];
    ++(finding.culprit_ranks.contains(process.rank) ? votes.blamed : votes.others);
  }
  std::size_t added = 0;
  for (const Process& process : job.processes) {
    const auto votes = process.is_summary ? by_state.find(process.state_digest) : by_state.end();
    if (votes == by_state.end() || votes->second.blamed < kRanksThatSpeakForAState || votes->second.others != 0)
      continue;
    added += finding.culprit_ranks.insert(process.rank).second ? 1 : 0;
    finding.waiting_ranks.erase(process.rank);
  }
  if (added != 0)
    finding.details.push_back(fmt::format("the summaries of {} show the same state", count_of(added, "further rank")));
}

}  // namespace whyhang
