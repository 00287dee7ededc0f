// Processes meet only at one store and with one world size, and a world never has a rank twice. But ports and paths are
// used again, so the environment has to tell apart the worlds that look alike. That happens in two steps.
//
// First, only processes that agree in everything are gathered. The children of one launcher go first, in the order of
// their own host's clock. Where every rank has been started equally often under a name, its nth launch goes with the
// others' nth. Otherwise a launch joins the latest world of that name which lacks its ranks.
//
// The nodes of one job may differ in their environment, or in how they spell the store. So, second, parts that lack
// each other's ranks and were alive together are merged, from the most alike to the least.
#include "analyzer/ingest/trace/worlds.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "analyzer/ingest/trace/trace_refs.h"

namespace whyhang {
namespace {

constexpr std::uint64_t kLongestSilenceNs = 3 * trace::kHeartbeatPeriodNs;
constexpr std::uint64_t kSlackBetweenHostsNs = 5'000'000'000;

struct Joining {
  WorldMember member;
  std::int32_t size;
  std::uint64_t store;
  std::uint64_t name;  // all that is known of the world

  bool is_first() const { return member.entry == 0 || member.entry == member.process->worlds.front().first; }
};

bool started_after_end_of(const TracedProcess& process, const TracedProcess& earlier) {
  return process.host == earlier.host &&
         process.started_ns > earlier.heartbeat_ns + (earlier.has_exited ? 0 : kLongestSilenceNs);
}

// Bits in words, since the ranks of a world lie close together.
class RankSet {
 public:
  void insert(std::int32_t rank) { words_[word_of(rank)] |= bit_of(rank); }
  bool contains(std::int32_t rank) const { return (value_at(words_, word_of(rank)) & bit_of(rank)) != 0; }

 private:
  static std::uint32_t word_of(std::int32_t rank) { return static_cast<std::uint32_t>(rank) / 64; }
  static std::uint64_t bit_of(std::int32_t rank) { return 1ULL << (static_cast<std::uint32_t>(rank) % 64); }

  std::unordered_map<std::uint32_t, std::uint64_t> words_;
};

// Some or all of a world.
class WorldPart {
 public:
  const Joining& first() const { return *joinings_.front(); }
  const std::vector<const Joining*>& joinings() const { return joinings_; }
  bool lacks_ranks() const { return first().member.rank != trace::kNoRank && std::ssize(joinings_) < first().size; }

  bool admits(const Joining& joining) const {
    const TracedProcess& process = *joining.member.process;
    const TracedProcess& earliest = *first().member.process;
    if (has_other_attempt_than(process) || processes_.contains(&process)) return false;
    const bool is_of_another_command = process.host == earliest.host && process.invocation != earliest.invocation;
    // A process with no rank is a job of its own, or one of several whose communicators have unique ids.
    if (joining.member.rank == trace::kNoRank || first().member.rank == trace::kNoRank)
      return !is_of_another_command && !started_after_end_of(process, earliest);
    return !ranks_.contains(joining.member.rank) &&
           !(is_of_another_command && started_after_end_of(process, earliest) && began_after_end(process.filed, 0));
  }
  bool admits(const WorldPart& other) const {
    return std::ranges::all_of(other.joinings_, [&](const Joining* joining) { return admits(*joining); });
  }
  bool overlaps(const WorldPart& other) const {
    return !began_after_end(other.begin_, kSlackBetweenHostsNs) && !other.began_after_end(begin_, kSlackBetweenHostsNs);
  }

  void add(const Joining& joining) {
    const TracedProcess& process = *joining.member.process;
    joinings_.push_back(&joining);
    ranks_.insert(joining.member.rank);
    if (process.worlds.size() > 1) processes_.insert(&process);
    attempts_[process.launcher] = process.attempt;
    begin_ = std::min(begin_, process.filed);
    end_ = std::max(end_, process.folder_time(process.heartbeat_ns));
  }
  void add(const WorldPart& other) {
    for (const Joining* joining : other.joinings_) add(*joining);
  }

 private:
  bool has_other_attempt_than(const TracedProcess& process) const {
    const auto attempt = attempts_.find(process.launcher);
    return attempt != attempts_.end() && attempt->second != process.attempt;
  }
  bool began_after_end(std::uint64_t time, std::uint64_t slack) const { return time > end_ && time - end_ > slack; }

  std::vector<const Joining*> joinings_;
  RankSet ranks_;
  std::unordered_set<const TracedProcess*> processes_;         // those that have joined more than one world
  std::unordered_map<std::uint64_t, std::uint32_t> attempts_;  // by launcher
  std::uint64_t begin_ = ~std::uint64_t{0};
  std::uint64_t end_ = 0;
};

Joining by_environment(const TracedProcess& process) {
  return {{&process, 0, trace::WorldKind::default_group, process.rank, process.filed},
          process.world_size,
          0,
          trace::Hash().add(process.job_name).add(process.world_size).value()};
}

std::vector<Joining> list_joinings(std::span<const TracedProcess> processes) {
  std::vector<Joining> joinings;
  joinings.reserve(processes.size());
  for (const TracedProcess& process : processes) {
    if (process.worlds.empty() && !process.has_no_calls) joinings.push_back(by_environment(process));
    std::map<std::pair<std::uint64_t, std::int32_t>, int> counts;
    for (const auto& [ref, world] : process.worlds) {
      const int times_joined = process.worlds.size() == 1 ? 0 : counts[{world.store, world.size}]++;
      joinings.push_back({{&process, ref, world.kind, world.rank, process.folder_time(world.since_ns)},
                          world.size,
                          world.store,
                          trace::Hash()
                              .add(process.job_name)
                              .add(world.size)
                              .add(world.store)
                              .add(world.address)
                              .add(times_joined)
                              .value()});
    }
  }
  std::ranges::stable_sort(joinings, [](const Joining& left, const Joining& right) {
    if (left.member.joined != right.member.joined) return left.member.joined < right.member.joined;
    return left.member.process->started_unix_time_ns < right.member.process->started_unix_time_ns;
  });
  return joinings;
}

std::vector<WorldPart> sort_into_launches(const std::vector<Joining>& joinings) {
  std::vector<WorldPart> launches;
  std::unordered_map<std::uint64_t, std::size_t> latest_launch;
  for (const Joining& joining : joinings) {
    const TracedProcess& process = *joining.member.process;
    const auto [latest, is_first] = latest_launch.try_emplace(trace::Hash()
                                                                  .add(std::hash<std::string>{}(process.invocation))
                                                                  .add(joining.name)
                                                                  .add(process.launcher)
                                                                  .value());
    if (is_first || !launches[latest->second].admits(joining)) {
      latest->second = launches.size();
      launches.emplace_back();
    }
    launches[latest->second].add(joining);
  }
  return launches;
}

std::vector<WorldPart> gather_launches(const std::vector<WorldPart>& launches) {
  std::map<std::uint64_t, std::unordered_map<std::int32_t, std::size_t>> starts;
  std::vector<std::size_t> ordinals;
  for (const WorldPart& launch : launches) {
    auto& of_rank = starts[launch.first().name];
    ordinals.push_back(of_rank[launch.first().member.rank]);
    for (const Joining* joining : launch.joinings()) ++of_rank[joining->member.rank];
  }
  std::erase_if(starts, [](const auto& name) {
    const auto is_odd = [&](const auto& rank) {
      return rank.first == trace::kNoRank || rank.second != name.second.begin()->second;
    };
    return std::ranges::any_of(name.second, is_odd);
  });

  std::vector<WorldPart> parts;
  std::map<std::pair<std::uint64_t, std::size_t>, std::size_t> latest_part;
  for (std::size_t index = 0; index < launches.size(); ++index) {
    const std::uint64_t name = launches[index].first().name;
    const auto [latest, is_first] = latest_part.try_emplace({name, starts.contains(name) ? ordinals[index] : 0});
    if (is_first || !parts[latest->second].admits(launches[index])) {
      latest->second = parts.size();
      parts.emplace_back();
    }
    parts[latest->second].add(launches[index]);
  }
  return parts;
}

enum class Likeness : std::uint8_t { store_and_environment, store, environment };

// Only a process's first world can be known by its environment.
std::vector<WorldPart> merge_parts(std::vector<WorldPart> parts, Likeness likeness) {
  constexpr std::size_t kMaxPartsTried = 16;
  std::vector<WorldPart> merged;
  std::map<std::tuple<std::int32_t, std::uint64_t, std::uint64_t>, std::vector<std::size_t>> alike;
  for (WorldPart& part : parts) {
    const Joining& first = part.first();
    if (part.lacks_ranks() && (likeness != Likeness::environment || first.is_first())) {
      std::vector<std::size_t>& others = alike[{first.size, likeness == Likeness::environment ? 0 : first.store,
                                                likeness == Likeness::store ? 0 : first.member.process->job_name}];
      auto latest = others | std::views::reverse | std::views::take(kMaxPartsTried);
      const auto found = std::ranges::find_if(
          latest, [&](std::size_t other) { return merged[other].overlaps(part) && merged[other].admits(part); });
      if (found != latest.end()) {
        merged[*found].add(part);
        continue;
      }
      others.push_back(merged.size());
    }
    merged.push_back(std::move(part));
  }
  return merged;
}

// The processes of a world that lacks ranks, as a candidate is compared with them.
struct OpenWorld {
  World* world;
  std::set<std::int32_t> ranks;
  std::map<std::uint64_t, std::uint32_t> attempts;  // by launcher
  std::set<std::uint64_t> job_names;
  std::map<std::uint64_t, const TracedProcess*> last_on_host;
  std::uint64_t begin = ~std::uint64_t{0};
  std::uint64_t end = 0;

  explicit OpenWorld(World& open) : world(&open) {
    for (const WorldMember& member : open.members) {
      const TracedProcess& process = *member.process;
      ranks.insert(member.rank);
      attempts[process.launcher] = process.attempt;
      job_names.insert(process.job_name);
      const TracedProcess*& last = last_on_host.try_emplace(process.host, &process).first->second;
      if (process.heartbeat_ns > last->heartbeat_ns) last = &process;
      begin = std::min(begin, process.filed);
      end = std::max(end, process.folder_time(process.heartbeat_ns));
    }
  }

  // Higher for a candidate that is more likely to be meant for this world, and zero for one that cannot be.
  int likelihood_of(const TracedProcess& candidate) const {
    const auto attempt = attempts.find(candidate.launcher);
    const auto neighbour = last_on_host.find(candidate.host);
    const bool is_too_late = neighbour != last_on_host.end() ? started_after_end_of(candidate, *neighbour->second)
                                                             : candidate.filed > end + kSlackBetweenHostsNs;
    if (candidate.world_size != world->size || ranks.contains(candidate.rank) || is_too_late) return 0;
    if (attempt != attempts.end()) return attempt->second == candidate.attempt ? kSameLauncher : 0;
    const bool is_too_early = candidate.folder_time(candidate.heartbeat_ns) + kSlackBetweenHostsNs < begin;
    return is_too_early ? 0 : job_names.contains(candidate.job_name) ? kSameName : kSameTime;
  }

  static constexpr int kSameTime = 1;
  static constexpr int kSameName = 2;
  static constexpr int kSameLauncher = 3;
};

}  // namespace

std::uint64_t name_host(std::string_view host) { return std::hash<std::string_view>{}(host); }
std::uint64_t name_process(std::uint64_t host, std::uint32_t pid) { return trace::Hash().add(host).add(pid).value(); }

bool TracedProcess::is_candidate() const {
  const auto is_of_one = [](const auto& world) { return world.second.size == 1; };
  return has_no_calls ||
         (world_size > 1 && ancestor_pid == 0 && !worlds.empty() && std::ranges::all_of(worlds, is_of_one));
}

std::uint64_t TracedProcess::folder_time(std::uint64_t time_ns) const {
  return filed + (std::max(time_ns, started_ns) - started_ns);
}

TracedProcess describe_traced_process(const trace::Header& header,
                                      std::vector<std::pair<trace::Ref, trace::WorldEntry>> worlds) {
  std::erase_if(worlds, [](const auto& world) {
    return world.second.rank < 0 || world.second.rank >= plausible_size(world.second.size);
  });
  const std::uint64_t host = name_host(trace::text_of(header.host));
  return {.host = host,
          .pid = header.pid,
          .ancestor_pid = header.ancestor_pid,
          .launcher = name_process(host, header.parent_pid),
          .invocation = std::string(trace::text_of(header.invocation)),
          .job_name = std::hash<std::string_view>{}(trace::text_of(header.job)),
          .attempt = header.attempt,
          .rank = header.rank,
          .world_size = plausible_size(header.world_size),
          .has_no_calls = header.has_no_calls != 0,
          .has_exited = header.state == trace::ProcessState::exited,
          // A file that has only just been made lacks the first.
          .filed = header.filed_unix_time_ns != 0 ? header.filed_unix_time_ns : header.started_unix_time_ns,
          .started_unix_time_ns = header.started_unix_time_ns,
          .started_ns = header.started_ns,
          .heartbeat_ns = header.heartbeat_ns,
          .worlds = std::move(worlds)};
}

std::vector<World> gather_worlds(std::span<const TracedProcess> processes) {
  const std::vector<Joining> joinings = list_joinings(processes);
  std::vector<WorldPart> parts = gather_launches(sort_into_launches(joinings));
  for (const Likeness likeness : {Likeness::store_and_environment, Likeness::store, Likeness::environment})
    parts = merge_parts(std::move(parts), likeness);
  std::vector<World> worlds;
  for (const WorldPart& part : parts) {
    World& world = worlds.emplace_back(World{part.first().size, {}});
    for (const Joining* joining : part.joinings()) world.members.push_back(joining->member);
  }
  return worlds;
}

// Of the candidates for a rank, the one that was alive last counts: a job's script may run several, one after another.
void add_candidates(std::span<const TracedProcess> processes, std::vector<World>& worlds) {
  std::vector<OpenWorld> open;
  for (World& world : std::views::reverse(worlds)) {
    const auto is_default = [](const WorldMember& member) { return member.kind != trace::WorldKind::other_group; };
    if (std::ssize(world.members) < world.size && std::ranges::all_of(world.members, is_default))
      open.emplace_back(world);
  }
  std::vector<const TracedProcess*> candidates;
  for (const TracedProcess& process : processes) {
    if (process.is_candidate()) candidates.push_back(&process);
  }
  std::ranges::stable_sort(candidates, std::greater{}, [](const TracedProcess* process) {
    return std::pair(!process->has_exited, process->folder_time(process->heartbeat_ns));
  });
  for (const int likelihood : {OpenWorld::kSameLauncher, OpenWorld::kSameName, OpenWorld::kSameTime}) {
    for (const TracedProcess*& candidate : candidates) {
      const auto found = std::ranges::find(open, likelihood, [&](const OpenWorld& world) {
        return candidate == nullptr ? 0 : world.likelihood_of(*candidate);
      });
      if (found == open.end()) continue;
      found->ranks.insert(candidate->rank);
      found->world->members.push_back(by_environment(*std::exchange(candidate, nullptr)).member);
    }
  }
}

}  // namespace whyhang
