// Process groups, and attempts to form them and their communicators.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "analyzer/model/ranks.h"
#include "analyzer/model/site.h"
#include "trace/entries.h"

namespace whyhang {

struct Member;

// As one of its ranks has defined it. torch.distributed names groups by counting the calls of new_group.
struct ProcessGroup {
  std::string_view name;
  std::shared_ptr<const std::vector<GlobalRank>> members;  // shared, since a world may have very many
  std::uint32_t world = 0;                                 // the count starts again in each
  const Site* site = nullptr;
  bool has_whole_world = false;  // as the default group does
  std::string_view dimension;    // of a mesh, if the group is one

  // None where they are the job's, in their order.
  const std::vector<GlobalRank>& ranks() const { return *members; }
  bool holds(GlobalRank rank) const { return ranks().empty() || std::ranges::count(ranks(), rank) != 0; }
  bool is_same_as(const ProcessGroup& other) const {
    return name == other.name && world == other.world && (members == other.members || ranks() == other.ranks());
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
  const Site* site = nullptr;
  std::uint32_t ordinal = 0;  // among the process's with this key, of which the trace may have dropped some
  std::uint32_t id_count = 0;
  std::uint8_t thread = 0;
  trace::Backend backend{};  // of a communicator

  // Its key, and how often that was used before, say which attempts of other ranks it meets.
  bool is_keyed() const {
    return kind == trace::CreationKind::communicator || kind == trace::CreationKind::host_barrier || is_built_by_hand();
  }
  // From a store of the program's own. Nothing says who its members are until they come.
  bool is_built_by_hand() const { return kind == trace::CreationKind::group && group == nullptr && key != 0; }

  // For a large group PyTorch cuts the members into `id_count` runs, the longer ones first, and asks the first of each.
  bool awaits_id_from(MemberRank member) const {
    if (id_count <= 1 || std::cmp_less(size, id_count)) return member == awaited;
    const std::int64_t shorter = size / id_count;
    const std::int64_t in_longer_runs = (size % id_count) * (shorter + 1);
    const auto index = static_cast<std::int64_t>(member);
    return index < in_longer_runs ? index % (shorter + 1) == 0 : (index - in_longer_runs) % shorter == 0;
  }
};

}  // namespace whyhang
