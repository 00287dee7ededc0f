// A dump's rank is a number in its path, among others that belong to hosts, jobs and dates. Each way of picking it is
// tried on the whole set. The best gives the most distinct ranks that are members of the groups in their own dumps.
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

}  // namespace whyhang
