// The user's frames of all ranks as one tree, which forks where the ranks part.
#include <fmt/format.h>

#include <algorithm>

#include "report/html/parts.h"
#include "report/report.h"

namespace whyhang {
namespace {

using Groups = std::vector<const RankGroup*>;

// One with a place has the nodes after it as its children, until a node closes its level.
PageData stack_node(const Groups& groups, const std::string& text, const PageData& place) {
  Ranks ranks;
  for (const RankGroup* group : groups) ranks.insert(group->ranks.begin(), group->ranks.end());
  return {{"class", html_class(std::ranges::all_of(groups, &RankGroup::is_culprit))},
          {"ranks", html_text(name_ranks(ranks))},
          {"text", html_text(text)},
          {"place", place},
          {"closes", 0}};
}

void add_stack_nodes(Groups groups, std::size_t depth, PageData& nodes) {
  while (!groups.empty()) {
    const RankGroup& first = *groups.front();
    if (depth == first.frames.size()) {
      nodes.push_back(stack_node({&first}, first.state + (first.call.empty() ? "" : ": " + first.call), nullptr));
      groups.erase(groups.begin());
      continue;
    }
    const UserFrame& frame = first.frames[depth];
    const auto others = std::ranges::stable_partition(
        groups, [&](const RankGroup* group) { return depth < group->frames.size() && group->frames[depth] == frame; });
    const Groups alike(groups.begin(), others.begin());
    groups.erase(groups.begin(), others.begin());
    nodes.push_back(
        stack_node(alike, frame.function, fmt::format("{}:{}", html_text(display_path(frame.file)), frame.line)));
    add_stack_nodes(alike, depth + 1, nodes);
    nodes.back()["closes"] = nodes.back()["closes"].get<int>() + 1;
  }
}

}  // namespace

PageData html_stacks(const std::vector<RankGroup>& groups) {
  constexpr std::size_t kMaxLeaves = 64;
  if (groups.empty()) return nullptr;
  Groups shown;
  for (std::size_t index = 0; index < std::min(groups.size(), kMaxLeaves); ++index) shown.push_back(&groups[index]);
  PageData nodes;
  add_stack_nodes(shown, 0, nodes);
  return {{"nodes", nodes}, {"more", html_omission(groups.size(), shown.size(), "group")}};
}

}  // namespace whyhang
