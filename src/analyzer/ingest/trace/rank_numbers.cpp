// Gives each process of a job one rank, though it has another in each of its worlds.
// The job's main world keeps its numbers. A world that shares no process with those before it, such as an inference
// engine's, is numbered after them, and so is any process that is still left.
#include <algorithm>
#include <deque>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "analyzer/ingest/io/limits.h"
#include "analyzer/ingest/trace/communicators.h"
#include "analyzer/ingest/trace/trace_refs.h"
#include "analyzer/model/parallel.h"

namespace whyhang {
namespace {

bool is_beside_default(const WorldMember& member) { return member.kind == trace::WorldKind::other_group; }

// A trainer's rank 0 is also that of the group through which it sends weights, however large the engines are.
void put_main_world_first(std::vector<World>& worlds) {
  std::unordered_set<const TracedProcess*> senders;
  for (const World& world : worlds) {
    for (const WorldMember& member : world.members) {
      if (member.rank == 0 && is_beside_default(member)) senders.insert(member.process);
    }
  }
  const auto is_sender = [&](const WorldMember& member) { return senders.contains(member.process); };
  std::vector<std::pair<std::tuple<bool, bool, bool, std::int32_t, std::size_t, std::size_t>, World>> weighed;
  for (World& world : worlds) {
    const std::tuple weight(world.size > 1, std::ranges::none_of(world.members, is_beside_default),
                            std::ranges::any_of(world.members, is_sender), world.size, world.members.size(),
                            weighed.size());
    weighed.emplace_back(weight, std::move(world));
  }
  std::ranges::sort(weighed, std::greater{}, [](const auto& world) { return world.first; });
  std::ranges::transform(weighed, worlds.begin(), [](auto& world) { return std::move(world.second); });
}

// How one world's ranks read as the job's.
struct Numbering {
  std::uint32_t world = 0;
  std::int32_t size = 0;
  std::optional<std::int32_t> offset;
  std::unordered_map<std::int32_t, GlobalRank> known;  // where there is no offset
  std::shared_ptr<const std::vector<GlobalRank>> everyone;

  GlobalRank of(std::int32_t rank) const {
    if (offset) return GlobalRank{static_cast<std::int32_t>(std::int64_t{*offset} + rank)};
    const auto found = known.find(rank);
    return found == known.end() ? kUnknownRank : found->second;
  }
  std::shared_ptr<const std::vector<GlobalRank>> of(std::vector<GlobalRank> ranks) const {
    for (GlobalRank& rank : ranks) rank = of(static_cast<std::int32_t>(rank));
    return std::make_shared<std::vector<GlobalRank>>(std::move(ranks));
  }
};

class RankNumberer {
 public:
  RankNumberer(Job& job, std::span<const TracedProcess> traced)
      : job_(job), traced_(traced), worlds_of_(traced.size()) {}

  void add(World& world) {
    std::erase_if(world.members, [](const WorldMember& member) { return member.entry == 0; });
    if (world.members.empty()) return;
    std::ranges::sort(world.members, {}, &WorldMember::rank);
    Numbering& numbering =
        numberings_.emplace_back(Numbering{static_cast<std::uint32_t>(numberings_.size() + 1), world.size});
    const bool is_apart = std::ranges::none_of(world.members, [&](const WorldMember& member) {
      return is_numbered(member) || member.process->is_candidate();
    });
    if (is_apart && size_ <= kMaxRanks) {
      if (size_ == 0) main_size_ = world.size;
      numbering.offset = std::exchange(size_, size_ + world.size);
    }
    for (const WorldMember& member : world.members) {
      Process& process = job_.processes[index_of(member)];
      if (!is_numbered(member)) process.rank = first_rank_of(member, numbering);
      if (!numbering.offset) numbering.known[member.rank] = process.rank;
      worlds_of_[index_of(member)][member.entry] = &numbering;
    }
    if (!numbering.offset && repeats_main_world(world, numbering)) numbering.offset = 0;
    std::vector<GlobalRank> own_ranks(world.size);
    for (std::int32_t rank = 0; rank < world.size; ++rank) own_ranks[rank] = GlobalRank{rank};
    numbering.everyone = numbering.of(std::move(own_ranks));
  }

  void finish(Memberships& memberships) {
    job_.world_size = size_;
    for (const TracedProcess& process : traced_) {
      if (size_ == 0) job_.world_size = std::max(job_.world_size, process.world_size);
    }
    for_each_rank(traced_.size(), [&](std::size_t index) {
      job_.processes[index].is_candidate = traced_[index].is_candidate() && traced_.size() > 1;
      if (!worlds_of_[index].empty()) renumber(job_.processes[index], traced_[index], worlds_of_[index]);
      for (Membership& membership : memberships[index]) identify_within_world(membership, worlds_of_[index]);
    });
  }

 private:
  using WorldsByEntry = FlatMap<trace::Ref, const Numbering*>;

  static std::uint64_t within(std::uint32_t world, std::uint64_t identity) {
    return trace::Hash().add(identity).add(world).value();
  }
  // NCCL's identities come from its ids, and Gloo's and MPI's from names that each world uses again.
  static void identify_within_world(Membership& membership, const WorldsByEntry& worlds) {
    if (!traits_of(membership.backend).is_identified_by_name) return;
    if (const ProcessGroup* group = membership.member->group) {
      membership.identity = within(group->world, membership.identity);
    } else if (const Numbering* world = value_at(worlds, membership.world)) {
      membership.identity = within(world->world, membership.identity);
    }
  }
  std::size_t index_of(const WorldMember& member) const { return member.process - traced_.data(); }
  bool is_numbered(const WorldMember& member) const { return !worlds_of_[index_of(member)].empty(); }

  GlobalRank first_rank_of(const WorldMember& member, const Numbering& numbering) {
    if (numbering.offset) return numbering.of(member.rank);
    return GlobalRank{member.process->is_candidate() && size_ > 0 ? member.process->rank : size_++};
  }

  // Then the ranks that have yet to join it are known too. A trainer's rank 0 alone does not show that.
  bool repeats_main_world(const World& world, const Numbering& numbering) const {
    const auto keeps_rank = [&](const WorldMember& member) {
      return numbering.of(member.rank) == GlobalRank{member.rank};
    };
    return world.size == main_size_ && std::ranges::all_of(world.members, keeps_rank) &&
           (world.members.size() > 1 || !is_beside_default(world.members.front()));
  }

  void renumber(Process& process, const TracedProcess& traced, const WorldsByEntry& worlds) const {
    const auto number_of = [&](trace::Ref entry) {
      return worlds.contains(entry) ? value_at(worlds, entry)->world : 0;
    };
    for (Member& member : process.members) member.rank = process.rank;
    for (Replica& replica : process.replicas)
      replica.identity = within(replica.world = number_of(replica.world), replica.identity);
    for (Wrapping& wrapping : process.wrappings)
      wrapping.identity = within(wrapping.world = number_of(wrapping.world), wrapping.identity);
    for (ProcessGroup& group : process.groups) {
      const Numbering* numbering = value_at(worlds, group.world);
      group.world = number_of(group.world);
      if (numbering == nullptr || (numbering->offset == 0 && numbering->size == job_.world_size)) continue;
      group.members = group.has_whole_world ? numbering->everyone : numbering->of(group.ranks());
    }
    if (process.rank != GlobalRank{traced.rank} && traced.rank != trace::kNoRank && numberings_.size() > 1)
      process.own_rank = traced.rank;
  }

  Job& job_;
  std::span<const TracedProcess> traced_;
  std::vector<WorldsByEntry> worlds_of_;  // by process
  std::deque<Numbering> numberings_;
  std::int32_t size_ = 0;
  std::int32_t main_size_ = 0;
};

}  // namespace

void number_ranks(Job& job, std::span<const TracedProcess> traced, Memberships& memberships) {
  std::vector<World> worlds = gather_worlds(traced);
  put_main_world_first(worlds);
  RankNumberer numberer(job, traced);
  for (World& world : worlds) numberer.add(world);
  numberer.finish(memberships);
}

}  // namespace whyhang
