#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "analyzer/describe/phrases.h"
#include "analyzer/match/collectives.h"
#include "analyzer/views/overview.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxCallTables = 4;
constexpr std::uint64_t kCallRows = 8;
constexpr std::uint64_t kRowsFromDivergence = 3;

struct Candidate {
  const Communicator* communicator = nullptr;
  std::uint64_t end = 0;
  std::optional<std::uint64_t> divergence;
  bool has_mismatch = false;
  bool has_culprit = false;
};

bool is_blamed(const Member& member, const Finding* root) {
  return root != nullptr && root->culprit_ranks.contains(member.rank);
}

std::vector<Candidate> find_candidates(const Job& job, const Finding* root) {
  std::map<const Communicator*, std::uint64_t> mismatches;
  for (const Root& found : root == nullptr ? std::vector<Root>{} : find_mismatches(job, {})) {
    const bool is_in_a_collective = found.kind == RootKind::unequal_sizes && !found.callers.front().is_in_a_transfer();
    if ((found.kind == RootKind::mismatch || is_in_a_collective) && !found.callers.empty())
      mismatches.emplace(found.callers.front().member->communicator, found.index);
  }
  std::vector<Candidate> candidates;
  for (const Communicator& communicator : job.communicators) {
    Candidate candidate{&communicator};
    std::uint64_t fewest = ~std::uint64_t{0};
    for (const Member* member : communicator.members) {
      candidate.has_culprit = candidate.has_culprit || is_blamed(*member, root);
      if (member->process->life == Life::silent || member->process->life == Life::unrecorded) continue;
      candidate.end = std::max(candidate.end, member->issued());
      fewest = std::min(fewest, member->issued());
    }
    if (communicator.is_forming || candidate.end == 0) continue;
    candidate.has_mismatch = mismatches.contains(&communicator);
    if (root != nullptr && fewest < candidate.end) candidate.divergence = fewest;
    if (candidate.has_mismatch) candidate.divergence = mismatches[&communicator];
    if (candidate.divergence) candidate.end = std::min(candidate.end, *candidate.divergence + kRowsFromDivergence);
    candidates.push_back(candidate);
  }
  return candidates;
}

CallCell cell_at(const Member& member, std::uint64_t index) {
  const Call* call = member.collectives.at(index);
  if (call != nullptr)
    return {true, spell_call({member.process, &member, call}), call->site == nullptr ? "" : name_site(*call->site)};
  const bool has_whole_count = member.process->life != Life::silent && member.process->life != Life::unrecorded;
  return {false, has_whole_count && index >= member.issued() ? "not called" : "not on record"};
}

CallTable tabulate(const Candidate& candidate, const Finding* root) {
  const Communicator& communicator = *candidate.communicator;
  CallTable table{fmt::format("{} ({})", communicator.name, communicator.backend_name()),
                  candidate.end - std::min(candidate.end, kCallRows), candidate.divergence};
  const auto is_on_record = [&](const Member* member) { return member->collectives.at(table.first_index) != nullptr; };
  while (table.first_index + 1 < candidate.end && table.first_index != table.divergence &&
         std::ranges::none_of(communicator.members, is_on_record))
    ++table.first_index;
  std::map<std::pair<bool, std::vector<CallCell>>, Ranks> alike;
  for (const Member* member : communicator.members) {
    std::vector<CallCell> cells;
    for (std::uint64_t index = table.first_index; index < candidate.end; ++index)
      cells.push_back(cell_at(*member, index));
    alike[{is_blamed(*member, root), std::move(cells)}].insert(member->rank);
  }
  for (auto& [column, ranks] : alike) table.columns.push_back({std::move(ranks), column.first, column.second});
  std::ranges::sort(table.columns, {}, [](const CallColumn& column) {
    return std::tuple(!column.is_culprit, -std::ssize(column.ranks), *column.ranks.begin());
  });
  return table;
}

}  // namespace

std::vector<CallTable> list_recent_calls(const Job& job, const Finding* root) {
  std::vector<Candidate> candidates = find_candidates(job, root);
  std::ranges::stable_sort(candidates, std::greater{}, [](const Candidate& candidate) {
    return std::tuple(candidate.has_mismatch, candidate.has_culprit, candidate.divergence.has_value());
  });
  if (!candidates.empty() && candidates.front().divergence)
    std::erase_if(candidates,
                  [](const Candidate& candidate) { return !candidate.divergence && !candidate.has_culprit; });
  std::vector<CallTable> tables;
  for (std::size_t index = 0; index < std::min(candidates.size(), kMaxCallTables); ++index)
    tables.push_back(tabulate(candidates[index], root));
  return tables;
}

}  // namespace whyhang
