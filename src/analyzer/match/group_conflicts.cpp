#include "analyzer/match/group_conflicts.h"

#include <algorithm>
#include <map>
#include <set>

namespace whyhang {
namespace {

const ProcessGroup* named_like(const ProcessGroup& group, const Process& process) {
  const auto found = std::ranges::find_if(process.groups, [&](const ProcessGroup& other) {
    return other.name == group.name && other.world == group.world;
  });
  return found == process.groups.end() ? nullptr : &*found;
}

// The awaited group as a member has it that got through under an earlier group's name, as Gloo may let it.
const ProcessGroup* find_misnamed_group(const ProcessGroup& awaited, const Job& job) {
  for (const Process& process : job.processes) {
    if (process.groups.empty() || !awaited.holds(process.rank)) continue;
    const ProcessGroup& latest = process.groups.back();
    if (latest.ranks() != awaited.ranks() || latest.name == awaited.name || named_like(awaited, process) != nullptr)
      continue;
    // Only its members have a record of the group that was skipped, and the waiter need not be one.
    const auto knows_another = [&](const Process& peer) {
      const ProcessGroup* earlier = named_like(latest, peer);
      return earlier != nullptr && earlier->ranks() != latest.ranks() && named_like(awaited, peer) != nullptr;
    };
    if (latest.world == awaited.world && std::ranges::any_of(job.processes, knows_another)) return &latest;
  }
  return nullptr;
}

// Names are numbers, so the shorter comes first.
auto find_earlier_groups(const std::vector<GroupDefinition>& definitions) {
  std::map<std::pair<std::size_t, std::string_view>, const ProcessGroup*> earlier;
  for (const GroupDefinition& definition : definitions) {
    for (const ProcessGroup& group : definition.by.front()->groups) {
      if (&group == definition.group) break;
      if (group.world == definition.group->world) earlier.try_emplace({group.name.size(), group.name}, &group);
    }
  }
  return earlier;
}

bool shows_a_skip(const std::vector<GroupDefinition>& definitions) {
  return std::ranges::any_of(definitions, [&](const GroupDefinition& own) {
    return std::ranges::any_of(definitions, [&](const GroupDefinition& other) { return has_skipped(own, other); });
  });
}

}  // namespace

std::vector<GroupDefinition> find_namesakes(const ProcessGroup& group, const Job& job) {
  std::vector<GroupDefinition> definitions;
  for (const Process& process : job.processes) {
    const ProcessGroup* own = named_like(group, process);
    if (own == nullptr) continue;
    const auto known = std::ranges::find_if(
        definitions, [&](const GroupDefinition& other) { return other.group->ranks() == own->ranks(); });
    (known != definitions.end() ? *known : definitions.emplace_back(GroupDefinition{own, {}})).by.push_back(&process);
  }
  return definitions;
}

bool has_skipped(const GroupDefinition& own, const GroupDefinition& other) {
  const auto has_own_later = [&](const Process* process) {
    return std::ranges::any_of(process->groups, [&](const ProcessGroup& group) {
      return group.ranks() == own.group->ranks() && group.name != own.group->name;
    });
  };
  return &own != &other &&
         std::ranges::none_of(own.by, [&](const Process* process) { return other.group->holds(process->rank); }) &&
         std::ranges::any_of(other.by, [&](const Process* process) { return own.group->holds(process->rank); }) &&
         (own.group->site != other.group->site || std::ranges::any_of(other.by, has_own_later));
}

std::vector<GroupDefinition> find_dispute(const ProcessGroup& awaited, const Job& job) {
  if (awaited.has_whole_world) return {};
  const ProcessGroup* misnamed = find_misnamed_group(awaited, job);
  const ProcessGroup& group = misnamed != nullptr ? *misnamed : awaited;
  std::vector<GroupDefinition> definitions = find_namesakes(group, job);
  const auto excludes_a_member = [&](const GroupDefinition& other) {
    return other.group->ranks() != group.ranks() &&
           std::ranges::any_of(other.by, [&](const Process* process) { return group.holds(process->rank); });
  };
  if (std::ranges::none_of(definitions, excludes_a_member)) return {};
  for (const auto& [place, earlier] : find_earlier_groups(definitions)) {
    if (auto namesakes = find_namesakes(*earlier, job); shows_a_skip(namesakes)) return namesakes;
  }
  return definitions;
}

std::optional<Root> find_group_conflict(const Job& job) {
  Participants waiters;
  for (const Process& process : job.processes) {
    for (const Thread& thread : process.threads) {
      if (thread.wait && thread.wait->creation != nullptr && thread.wait->creation->group != nullptr)
        waiters.push_back({&process, thread.wait->member, nullptr, &*thread.wait});
    }
  }
  std::set<std::pair<std::string_view, std::vector<GlobalRank>>> examined;
  for (Participant& waiter : waiters) {
    const ProcessGroup& awaited = *waiter.wait->creation->group;
    if (!examined.emplace(awaited.name, awaited.ranks()).second || find_dispute(awaited, job).empty()) continue;
    std::swap(waiter, waiters.front());
    return Root{.kind = RootKind::group_conflict, .proven = true, .callers = waiters};
  }
  return std::nullopt;
}

}  // namespace whyhang
