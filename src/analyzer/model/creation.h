// Process groups, and attempts to form them and their communicators.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "analyzer/model/ranks.h"
#include "analyzer/model/site.h"
#include "trace/entries.h"

namespace whyhang {

struct Member;

// As one of its ranks has defined it. torch.distributed names groups by counting the calls of new_group.
struct ProcessGroup {
  std::string_view name;
  std::vector<GlobalRank> ranks;  // none for the default group
  std::uint32_t generation = 0;   // the count starts again with each default group
  const Site* site = nullptr;

  bool is_default() const { return ranks.empty(); }
  bool holds(GlobalRank rank) const { return is_default() || std::ranges::count(ranks, rank) != 0; }
  bool is_same_as(const ProcessGroup& other) const {
    return name == other.name && generation == other.generation && ranks == other.ranks;
  }
};

struct Creation {
  trace::CreationKind kind{};
  std::uint64_t key = 0;
  const ProcessGroup* group = nullptr;
  const Member* parent = nullptr;
  std::string_view function;
  MemberRank place{};
  std::int32_t size = 0;
  MemberRank awaited{};
  trace::Progress progress{};
};

}  // namespace whyhang
