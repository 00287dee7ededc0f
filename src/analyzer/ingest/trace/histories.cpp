#include "analyzer/ingest/trace/histories.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

namespace whyhang {
namespace {

constexpr std::size_t kHistoriesOfAKind = 8;

template <typename Range, typename Take>
void take_evenly(const Range& range, std::size_t count, const Take& take) {
  count = std::min<std::size_t>(count, range.size());
  for (std::size_t taken = 0; taken < count; ++taken) take(range[taken * range.size() / count]);
}

std::uint64_t state_of(const TraceLocation& location) {
  const trace::Condition condition = location.host()->condition(location.slot());
  trace::Hash state = trace::Hash().add(condition.exists).add(condition.beats).add(condition.gave_up);
  return condition.has_moved_on ? state.value()
                                : state.add(location.host()->process(location.slot()).entry().state_digest).value();
}

}  // namespace

std::vector<bool> choose_histories(const JobFiles& files, std::size_t count, const TraceKeys& wanted) {
  std::vector<bool> is_chosen(files.size(), files.size() <= 2 * count);
  if (files.size() <= 2 * count) return is_chosen;
  std::unordered_map<std::uint64_t, std::vector<std::size_t>> by_state;
  for (std::size_t index = 0; index < files.size(); ++index) {
    is_chosen[index] = files[index].host() == nullptr || (!wanted.empty() && wanted.contains(files[index].key()));
    if (files[index].host() != nullptr) by_state[state_of(files[index])].push_back(index);
  }
  std::vector<std::vector<std::size_t>> alike;
  alike.reserve(by_state.size());
  for (auto& [state, indices] : by_state) alike.push_back(std::move(indices));
  std::ranges::sort(alike, {}, [](const auto& indices) { return std::pair(indices.size(), indices.front()); });
  std::size_t rare = 0;
  for (const std::vector<std::size_t>& indices : alike) {
    take_evenly(indices, std::min(kHistoriesOfAKind, (count / 4) - rare), [&](std::size_t index) {
      is_chosen[index] = true;
      ++rare;
    });
  }
  // An odd step reaches every place in a mesh whose sides are powers of two.
  const std::size_t step = count == 0 ? 0 : (files.size() / (count - rare)) | 1U;
  for (std::size_t index = 0; step != 0 && index < files.size(); index += step) is_chosen[index] = true;
  return is_chosen;
}

TraceKeys find_lacking_histories(const Job& job, const JobFiles& files, const Ranks& blamed) {
  constexpr std::size_t kPeersInAGroup = 16;
  std::vector<const Process*> lacking;
  std::size_t read = 0;
  for (const Process& process : job.processes) {
    if (!blamed.contains(process.rank)) continue;
    if (process.is_summary) lacking.push_back(&process);
    read += process.is_summary ? 0 : 1;
  }
  if (read >= kHistoriesOfAKind || files.size() != job.processes.size()) return {};
  std::unordered_set<const Process*> wanted;
  take_evenly(lacking, kHistoriesOfAKind, [&](const Process* process) {
    wanted.insert(process);
    for (const Member& member : process->members) {
      take_evenly(member.communicator->members, kPeersInAGroup,
                  [&](const Member* peer) { wanted.insert(peer->process); });
    }
  });
  TraceKeys keys;
  for (std::size_t index = 0; !wanted.empty() && index < files.size(); ++index) {
    if (wanted.contains(&job.processes[index])) keys.insert(files[index].key());
  }
  return keys;
}

}  // namespace whyhang
