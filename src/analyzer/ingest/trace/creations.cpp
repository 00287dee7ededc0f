// Groups that are still being formed.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "analyzer/ingest/common/torch_names.h"
#include "analyzer/ingest/trace/process_trace.h"

namespace whyhang {
namespace {

using trace::CreationKind;

// How many creations with this one's key the process has begun: up to this one, if it is the process's own.
std::size_t count_alike(const Process& process, const Creation& creation) {
  std::size_t count = 0;
  for (const Creation& other : process.creations) {
    if (other.kind == creation.kind && other.key == creation.key && other.progress != trace::Progress::rejected)
      count = std::max<std::size_t>(count + 1, other.ordinal);
    if (&other == &creation) break;
  }
  return count;
}

bool has_defined(const Process& process, const ProcessGroup& group) {
  return std::ranges::any_of(process.groups, [&](const ProcessGroup& own) { return own.is_same_as(group); });
}

// A main group beside the default one gets its name only with its backend.
std::string name_new_group(const ProcessGroup* group) {
  if (group == nullptr) return "a new communicator";
  if (group->name.empty()) return "a new world";
  return group->has_whole_world && group->name == "0" ? "the default group" : fmt::format("group \"{}\"", group->name);
}

JobReader::Members read_members(TraceRefs& refs, trace::Ref ref) {
  if (ref == 0) return refs.reader().members({});
  if (const auto range = refs.trace().get<trace::RangeEntry>(ref))
    return refs.reader().members({range->first, range->step, std::min<std::uint32_t>(range->count, kMaxRanks)});
  const auto members = std::make_shared<std::vector<GlobalRank>>();
  for (const std::uint32_t rank : refs.trace().array<std::uint32_t>(ref))
    members->push_back(GlobalRank{static_cast<std::int32_t>(rank)});
  return members;
}

class Former {
 public:
  explicit Former(Job& job) : job_(job) {
    for (Process& process : job.processes) by_rank_[process.rank] = &process;
  }

  void place(Process& waiter, Wait& wait) {
    const Creation& creation = *wait.creation;
    const ProcessGroup* group = creation.group;
    const bool is_keyed = creation.is_keyed();
    if (is_keyed ? creation.key == 0 : group == nullptr) return;
    const Key key = is_keyed ? Key{creation.kind, creation.key, count_alike(waiter, creation), {}, {}}
                             : Key{creation.kind, static_cast<std::uint64_t>(creation.awaited), group->world,
                                   group->name, group->ranks()};
    const auto [known, is_new] = forming_.try_emplace(key);
    if (is_new) known->second = form(waiter, creation);
    wait.has_timeout =
        wait.has_timeout || creation.is_built_by_hand();  // its members are inferred, so it proves nothing
    const Member* member = known->second->member_at(creation.place);
    if (member != nullptr && member->process == &waiter) wait.member = member;
  }

 private:
  using Key = std::tuple<CreationKind, std::uint64_t, std::size_t, std::string_view, std::vector<GlobalRank>>;

  // A place that nobody has taken goes to the only rank that has it in another such group of that size. Failing that,
  // the last place goes to the only rank that is left.
  std::vector<std::pair<MemberRank, GlobalRank>> infer_members(const Creation& creation) const {
    std::map<MemberRank, GlobalRank> members;
    std::map<MemberRank, Ranks> in_others;
    Ranks left;
    for (const auto& [rank, process] : by_rank_) {
      left.insert(rank);
      for (const Creation& own : process->creations) {
        if (!own.is_built_by_hand() || own.size != creation.size) continue;
        if (own.key == creation.key) members[own.place] = rank;
        if (own.key != creation.key) in_others[own.place].insert(rank);
      }
    }
    for (const auto& [place, rank] : members) left.erase(rank);
    if (std::ssize(by_rank_) < job_.world_size) return {members.begin(), members.end()};
    for (auto& [place, ranks] : in_others) {
      std::erase_if(ranks, [&](GlobalRank rank) { return !left.contains(rank); });
      if (ranks.size() == 1 && members.try_emplace(place, *ranks.begin()).second) left.erase(*ranks.begin());
    }
    const bool lacks_one = left.size() == 1 && std::ssize(members) + 1 == creation.size;
    for (std::int32_t place = 0; lacks_one && place < creation.size; ++place)
      members.try_emplace(MemberRank{place}, *left.begin());
    return {members.begin(), members.end()};
  }

  // NCCL does not say who the others are. Its parent or its process group does, and otherwise only the size.
  std::vector<std::pair<MemberRank, GlobalRank>> participants(const Creation& creation) const {
    std::vector<std::pair<MemberRank, GlobalRank>> all;
    const ProcessGroup* group = creation.group;
    if (creation.is_built_by_hand()) return infer_members(creation);
    if (creation.parent != nullptr) {
      for (const Member* member : creation.parent->communicator->members)
        all.emplace_back(member->place, member->process->rank);
    } else if (group != nullptr && !group->ranks().empty()) {
      if (std::ssize(group->ranks()) != creation.size) return all;
      for (const GlobalRank rank : group->ranks())
        all.emplace_back(MemberRank{static_cast<std::int32_t>(all.size())}, rank);
    } else if (creation.size == job_.world_size) {
      for (const auto& [rank, process] : by_rank_) all.emplace_back(MemberRank{static_cast<std::int32_t>(rank)}, rank);
    }
    return all;
  }

  static bool has_joined(const Process& process, MemberRank place, const Process& waiter, const Creation& creation) {
    if (creation.is_keyed()) return count_alike(process, creation) >= count_alike(waiter, creation);
    if (creation.kind == CreationKind::group) return has_defined(process, *creation.group);
    // Whoever publishes an id goes straight on to use it, or to wait for the other ids.
    return !creation.awaits_id_from(place) || std::ranges::any_of(process.creations, [&](const Creation& own) {
      return (own.kind == CreationKind::communicator || own.id_count > 1) &&
             own.progress != trace::Progress::finished &&
             (own.group == nullptr || own.group->is_same_as(*creation.group));
    });
  }

  const Communicator* form(const Process& waiter, const Creation& creation) {
    const ProcessGroup* group = creation.group;
    const bool is_of_parent = creation.kind == CreationKind::host_barrier && creation.parent != nullptr;
    Communicator& communicator = job_.communicators.emplace_back(
        Communicator{.backend = creation.kind == CreationKind::group ? trace::Backend::unknown : creation.backend,
                     .name = is_of_parent ? creation.parent->communicator->name : name_new_group(group),
                     .size = creation.size,
                     .is_forming = true});
    for (const auto& [place, rank] : participants(creation)) {
      const auto process = by_rank_.find(rank);
      if (process == by_rank_.end()) continue;
      Process& owner = *process->second;
      communicator.members.push_back(&owner.members.emplace_back(Member{
          .process = &owner,
          .communicator = &communicator,
          .place = place,
          .rank = rank,
          .state = trace::CommunicatorState::open,
          .position = has_joined(owner, place, waiter, creation) ? trace::Position{}.after({}) : trace::Position{}}));
    }
    return &communicator;
  }

  Job& job_;
  std::map<GlobalRank, Process*> by_rank_;
  std::map<Key, const Communicator*> forming_;
};

}  // namespace

GroupsByRef read_groups(TraceRefs& refs, Process& process) {
  GroupsByRef groups;
  FlatMap<std::string_view, const ProcessGroup*> latest_named;
  std::uint32_t default_groups = 0;  // format 2 has no worlds, and each of these began one
  for (const auto& [ref, entry] : refs.trace().all<trace::GroupEntry>()) {
    const std::string_view name = refs.text(entry.name);
    // The others only repeat, from NCCL's side, the name of one of these.
    if (entry.site != 0 || process.is_attached()) {
      if (entry.ranks == 0) ++default_groups;
      latest_named[name] = &process.groups.emplace_back(
          ProcessGroup{name, read_members(refs, entry.ranks), entry.world != 0 ? entry.world : default_groups,
                       refs.site(entry.site), entry.ranks == 0, mesh_dimension_in(refs.text(entry.description))});
    }
    groups[ref] = value_at(latest_named, name);
  }
  return groups;
}

FlatMap<trace::Ref, const Creation*> read_creations(TraceRefs& refs, Process& process, const GroupsByRef& groups,
                                                    bool with_past_ones,
                                                    const std::function<const Member*(trace::Ref)>& member_at) {
  FlatMap<trace::Ref, const Creation*> creations;
  for (const auto& [ref, entry] : refs.trace().all<trace::CreationEntry>()) {
    if (entry.progress == trace::Progress::finished && !with_past_ones) continue;
    creations[ref] = &process.creations.emplace_back(
        Creation{entry.kind, entry.key, value_at(groups, entry.group), member_at(entry.parent),
                 refs.text(entry.function), MemberRank{entry.rank}, plausible_size(entry.size),
                 MemberRank{entry.awaited}, entry.progress, refs.site(entry.site), entry.ordinal, entry.id_count,
                 entry.thread, entry.backend == trace::Backend::oneccl ? entry.backend : trace::Backend::nccl});
  }
  return creations;
}

void add_forming_communicators(Job& job) {
  std::optional<Former> former;
  for (Process& process : job.processes) {
    for (Thread& thread : process.threads) {
      if (thread.wait && thread.wait->creation != nullptr)
        (former ? *former : former.emplace(job)).place(process, *thread.wait);
    }
  }
}

}  // namespace whyhang
