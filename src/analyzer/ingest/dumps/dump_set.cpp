// A dump's rank is a number in its path, among others that belong to machines, jobs and dates. Each way of picking it
// is tried on the whole set. The best gives the most distinct ranks that are members of the groups in their own dumps.
#include "analyzer/ingest/dumps/dump_set.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <unordered_map>
#include <unordered_set>

#include "analyzer/ingest/common/latest_run.h"
#include "analyzer/ingest/io/pattern.h"

namespace whyhang {
namespace {

std::string folder_of(const Observation& dump) { return std::filesystem::path(dump.origin).parent_path().string(); }

// Without what copying and compressing add: "rank_3 (1).json.bz2"
std::string_view stem_of(std::string_view path) {
  std::string_view name = base_name(path);
  for (const std::string_view ending : {".bz2", ".lz4"}) {
    if (name.ends_with(ending)) name.remove_suffix(ending.size());
  }
  return name.substr(0, name.rfind(" ("));
}

const Pattern<1> kFirstNumber(R"((\d+))");
const Pattern<1> kLastNumber(R"((\d+)\D*$)");
const Pattern<1> kNumberAfterRank(R"((?is)^.*rank[_=.-]*\s*(\d*))");

using RankPicker = std::optional<std::int32_t> (*)(std::string_view path);
constexpr std::array<RankPicker, 5> kRankPickers{
    [](std::string_view path) { return kNumberAfterRank.group_in(stem_of(path)).rank(); },
    [](std::string_view path) { return kLastNumber.group_in(stem_of(path)).rank(); },
    [](std::string_view path) { return kFirstNumber.group_in(stem_of(path)).rank(); },
    [](std::string_view path) { return kNumberAfterRank.group_in(path).rank(); },
    [](std::string_view path) { return kLastNumber.group_in(base_name(path.substr(0, path.rfind('/')))).rank(); },
};

class GroupLists {
 public:
  bool admit(const Observation& dump, std::int32_t rank) {
    return std::ranges::all_of(dump.groups, [&](const SeenGroup& group) {
      if (group.ranks == nullptr) return true;
      const auto place = static_cast<std::size_t>(group.place.value_or(MemberRank{-1}));
      if (place < group.ranks->size()) return (*group.ranks)[place] == GlobalRank{rank};
      const auto [members, is_new] = members_.try_emplace(group.ranks.get());
      if (is_new) members->second.insert(group.ranks->begin(), group.ranks->end());
      return members->second.contains(GlobalRank{rank});
    });
  }

  // Where its groups have only one member in common.
  std::optional<std::int32_t> only_admitted(const Observation& dump) {
    const auto size = [](const SeenGroup& group) { return group.ranks != nullptr ? group.ranks->size() : SIZE_MAX; };
    const auto smallest = std::ranges::min_element(dump.groups, {}, size);
    if (smallest == dump.groups.end() || smallest->ranks == nullptr) return std::nullopt;
    std::optional<std::int32_t> only;
    for (const GlobalRank rank : *smallest->ranks) {
      if (!admit(dump, static_cast<std::int32_t>(rank))) continue;
      if (only) return std::nullopt;
      only = static_cast<std::int32_t>(rank);
    }
    return only;
  }

 private:
  std::unordered_map<const void*, std::unordered_set<GlobalRank>> members_;
};

void assign_ranks(std::vector<Observation>& dumps, Account& account, std::vector<Skipped>& skipped) {
  GroupLists lists;
  const auto pick = [&](RankPicker picker, const Observation& dump) {
    const std::optional<std::int32_t> rank = picker(dump.origin);
    return rank && lists.admit(dump, *rank) ? rank : std::nullopt;
  };
  const RankPicker best = *std::ranges::max_element(kRankPickers, {}, [&](RankPicker picker) {
    std::set<std::int32_t> ranks;
    for (const Observation& dump : dumps) {
      if (const auto rank = pick(picker, dump)) ranks.insert(*rank);
    }
    // The number in a folder's name is a rank only if the folders differ.
    return picker == kRankPickers.back() && ranks.size() == 1 ? 0 : ranks.size();
  });
  for (Observation& dump : dumps) {
    std::optional<std::int32_t> rank = pick(best, dump);
    if (!rank) rank = lists.only_admitted(dump);
    if (rank) {
      dump.rank = GlobalRank{*rank};
      account.observations.push_back(std::move(dump));
    } else {
      account.has_unreadable_rank = true;
      skipped.push_back(
          {dump.origin, "is a dump whose name does not give its rank; rename it to end in its global rank", true});
    }
  }
}

// Gloo lists only the group that was made last, and without a name.
std::size_t world_size_in(const Observation& dump) {
  for (const SeenGroup& group : dump.groups) {
    const bool is_only_group =
        group.key.empty() && dump.groups.size() == 2 && dump.groups.back().key == kDefaultGroupKey;
    if (group.ranks != nullptr && (group.key == kDefaultGroupKey || is_only_group)) return group.ranks->size();
  }
  return 0;
}

// A run with more ranks leaves files that a later, smaller one does not overwrite. Rank 0 is in both.
void drop_other_worlds(std::vector<Observation>& dumps, std::vector<Skipped>& skipped) {
  const auto has_world = [](const Observation& dump) { return world_size_in(dump) != 0; };
  std::ranges::sort(dumps, {}, &Observation::rank);
  const auto lowest = std::ranges::find_if(dumps, has_world);
  if (lowest == dumps.end()) return;
  const std::size_t world_size = world_size_in(*lowest);
  const auto is_full =
      std::ranges::count(dumps, world_size, world_size_in) * 2 > static_cast<std::ptrdiff_t>(world_size);
  std::erase_if(dumps, [&](const Observation& dump) {
    const bool is_beyond = static_cast<std::size_t>(dump.rank) >= world_size && world_size_in(dump) > world_size;
    if (is_full && is_beyond) skipped.push_back({dump.origin, "is of another run, with more ranks"});
    return is_full && is_beyond;
  });
}

std::string without_digits(std::string_view path) {
  std::string name(base_name(path));
  std::erase_if(name, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return name;
}

constexpr Seconds kShortestStall = 2;
constexpr Seconds kLongestUsualWait = 60;
// Archives round a file's time down.
constexpr Seconds kCoarsestFileTime = 2;
// After a timeout, PyTorch writes its dump or ends the process.
constexpr Seconds kLongestTimeToDump = 120;

Seconds seconds_between(std::int64_t earlier_ns, std::int64_t later_ns) {
  return (static_cast<Seconds>(later_ns) - static_cast<Seconds>(earlier_ns)) / 1e9;
}

// A pause that came only once, as at start-up, does not count.
Seconds longest_recurring_pause(std::span<const SeenCall> calls) {
  std::array<Seconds, 2> longest{};
  for (std::size_t index = 1; index < calls.size(); ++index) {
    longest[0] = std::max(longest[0], seconds_between(calls[index - 1].created, calls[index].created));
    std::ranges::sort(longest);
  }
  return longest[0];
}

bool is_routine(const Observation& dump, const SeenCall& open) {
  constexpr std::ptrdiff_t kRepeatsOfARoutine = 5;
  const auto line_of = [&](const SeenCall& call) {
    const bool is_known = call.stack != SeenCall::kNoStack && !dump.stacks[call.stack].frames.empty();
    return is_known ? dump.stacks[call.stack].frames.front().line : 0;
  };
  const auto is_alike = [&](const SeenCall& call) {
    return call.group == open.group && call.signature == open.signature && line_of(call) == line_of(open);
  };
  return traits_of(dump.groups[open.group].backend.known).runs_on_host && !open.was_retired &&
         std::count_if(dump.calls.data(), &open, is_alike) >= kRepeatsOfARoutine;
}

}  // namespace

Account account_of_dumps(std::vector<Observation> dumps, std::vector<Skipped>& skipped) {
  Account account;
  assign_ranks(dumps, account, skipped);
  keep_latest_run(account.observations, folder_of, skipped);
  drop_other_worlds(account.observations, skipped);
  const auto is_blank = [](const Observation& dump) { return dump.is_whole && dump.calls.empty(); };
  if (!account.observations.empty() && std::ranges::all_of(account.observations, is_blank))
    account.notices.emplace("the dumps hold no calls: the recorder was off; set TORCH_FR_BUFFER_SIZE=2000");
  return account;
}

bool is_named_like_a_dump(const std::string& name, const std::vector<Observation>& dumps) {
  return !dumps.empty() && (without_digits(name) == without_digits(dumps.front().origin) ||
                            without_digits(name) == without_digits(dumps.back().origin));
}

DumpedWaits time_dumped_waits(std::span<const Observation> observations) {
  using enum DumpedWaits::Length;
  DumpedWaits waits;
  bool are_all_known = true;
  for (const Observation& dump : observations) {
    const auto open = std::ranges::find(dump.calls, trace::Progress::pending, &SeenCall::progress);
    if (open == dump.calls.end()) continue;
    waits.are_routine = waits.are_routine && is_routine(dump, *open);
    const Seconds waited = seconds_between(open->created, dump.modified);
    const Seconds timeout = open->timeout_ms / 1e3;
    if (dump.source != Source::flight_recorder || waited < -kCoarsestFileTime ||
        waited > timeout + kLongestTimeToDump) {
      are_all_known = false;
      continue;
    }
    const Seconds usual_wait = 2 * longest_recurring_pause({dump.calls.begin(), open + 1});
    const Seconds limit = std::min(std::clamp(usual_wait, kShortestStall, kLongestUsualWait), timeout / 2);
    waits.length = std::max(waits.length, waited < limit ? usual : unusual);
    waits.longest = std::max(waits.longest, waited);
  }
  if (!are_all_known && waits.length == usual) waits.length = unknown;
  return waits;
}

}  // namespace whyhang
