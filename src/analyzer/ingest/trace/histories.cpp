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

void count_replicas_within_sample(Job& job) {
  if (std::ssize(job.processes) < job.world_size || std::ranges::none_of(job.processes, &Process::is_summary)) return;
  std::unordered_map<std::uint64_t, std::uint32_t> counts;
  const auto for_each_read = [&](const auto& visit) {
    for (Process& process : job.processes) {
      if (process.is_summary) continue;
      for (Replica& replica : process.replicas) visit(replica.identity, replica.replicas);
      for (Wrapping& wrapping : process.wrappings) visit(wrapping.identity, wrapping.replicas);
    }
  };
  for_each_read([&](std::uint64_t identity, std::uint32_t&) { ++counts[identity]; });
  for_each_read(
      [&](std::uint64_t identity, std::uint32_t& replicas) { replicas = std::min(replicas, counts[identity]); });
}

TraceKeys find_lacking_histories(const Job& job, const JobFiles& files, const Finding& finding) {
  constexpr std::size_t kPeersInAGroup = 32;
  if (files.size() != job.processes.size()) return {};
  std::vector<const Process*> read;
  std::vector<const Process*> unread;
  for (const Process& process : job.processes) {
    if (finding.culprit_ranks.contains(process.rank)) (process.is_summary ? unread : read).push_back(&process);
  }
  std::unordered_set<const Process*> wanted;
  const auto want_with_peers = [&](const Process* process) {
    if (process->is_summary) wanted.insert(process);
    for (const Member& member : process->members) {
      const std::vector<const Member*>& peers = member.communicator->members;
      const auto is_read = [](const Member* peer) { return !peer->process->is_summary; };
      if (static_cast<std::size_t>(std::ranges::count_if(peers, is_read)) >= std::min(peers.size(), kPeersInAGroup))
        continue;
      take_evenly(peers, kPeersInAGroup, [&](const Member* peer) {
        if (!is_read(peer)) wanted.insert(peer->process);
      });
    }
  };
  if (read.size() < kHistoriesOfAKind) take_evenly(unread, kHistoriesOfAKind, want_with_peers);
  if (finding.rests_on_histories && !read.empty()) want_with_peers(read.front());
  TraceKeys keys;
  for (std::size_t index = 0; !wanted.empty() && index < files.size(); ++index) {
    if (wanted.contains(&job.processes[index])) keys.insert(files[index].key());
  }
  return keys;
}

}  // namespace whyhang
