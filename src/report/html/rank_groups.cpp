// The two pictures of what the groups of ranks are doing.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "report/html/parts.h"
#include "report/report.h"
#include "report/wording.h"

namespace whyhang {
namespace {

// The wait-for graph as SVG. The roots are in the top row, and each other group is below those that it waits for,
// as far as cycles allow.

constexpr std::size_t kMaxBoxes = 24;
constexpr std::size_t kBoxesInARow = 3;
constexpr std::size_t kLettersInABox = 38;
constexpr int kBoxWidth = 300, kBoxHeight = 76, kGapAcross = 44, kGapDown = 52, kMargin = 28;

struct Corner {
  int x = 0;
  int y = 0;
};

std::vector<std::vector<std::size_t>> rows_of_groups(const std::vector<RankGroup>& groups) {
  std::vector<std::vector<std::size_t>> rows;
  std::set<std::size_t> placed;
  const auto add_rows = [&](const auto& belongs) {
    std::vector<std::size_t> layer;
    for (std::size_t index = 0; index < groups.size() && placed.size() + layer.size() < kMaxBoxes; ++index) {
      if (!placed.contains(index) && belongs(groups[index])) layer.push_back(index);
    }
    for (std::size_t index = 0; index < layer.size(); ++index) {
      if (index % kBoxesInARow == 0) rows.emplace_back();
      rows.back().push_back(layer[index]);
      placed.insert(layer[index]);
    }
    return !layer.empty();
  };
  const auto is_placed = [&](std::size_t index) { return placed.contains(index); };
  const auto waits_for_placed = [&](const RankGroup& group) { return std::ranges::any_of(group.waits_for, is_placed); };
  const auto waits_only_for_placed = [&](const RankGroup& group) {
    return waits_for_placed(group) && std::ranges::all_of(group.waits_for, [&](std::size_t other) {
             return is_placed(other) || &groups[other] == &group;
           });
  };
  add_rows([](const RankGroup& group) { return group.is_culprit; });
  while (add_rows(waits_only_for_placed) || add_rows(waits_for_placed) ||
         add_rows([](const RankGroup& group) { return group.waits_for.empty(); }) ||
         add_rows([](const RankGroup&) { return true; })) {
  }
  return rows;
}

PageData svg_box(const RankGroup& group, Corner corner, bool waits_for_itself) {
  const std::string place =
      group.frames.empty() ? "" : fmt::format("{}:{}, ", base_name(group.frames.back().file), group.frames.back().line);
  const std::string call = group.call + (group.communicator.empty() ? "" : " in " + group.communicator);
  const std::string state = place + (waits_for_itself ? "wait for each other" : group.state);
  return {{"is_root", group.is_culprit},
          {"x", corner.x},
          {"y", corner.y},
          {"width", kBoxWidth},
          {"height", kBoxHeight},
          {"title", html_text(fmt::format("{}: {}; {}", name_ranks(group.ranks), call, state), 600)},
          {"ranks", html_text(name_ranks_briefly(group.ranks), kLettersInABox - (group.is_culprit ? 10 : 3))},
          {"call", html_text(call.size() > kLettersInABox ? group.call : call, kLettersInABox)},
          {"state", html_text(state, kLettersInABox)}};
}

// Arrows between neighbouring rows are direct. The others bend around the boxes, through the gaps.
std::string svg_arrow(Corner from, Corner to) {
  constexpr int kPitch = kBoxHeight + kGapDown;
  constexpr int kShift = 24;  // keeps the two arrows of a cycle apart
  const int start = from.x + (kBoxWidth / 2);
  const int end = to.x + (kBoxWidth / 2);
  const int bottom = to.y + kBoxHeight;
  std::string path;
  if (from.y == to.y) {
    const bool above = from.x < to.x;
    const int y = above ? from.y : bottom;
    const int bend = y + (above ? -kMargin : kMargin);
    path = fmt::format("M{0},{2} C{0},{3} {1},{3} {1},{2}", start + (above ? kShift : -kShift),
                       end + (above ? -kShift : kShift), y, bend);
  } else if (from.y - to.y == kPitch) {
    path = fmt::format("M{},{} L{},{}", start, from.y, end + ((start - end) / 4), bottom);
  } else if (to.y - from.y == kPitch) {
    path = fmt::format("M{},{} L{},{}", start + kShift + ((end - start) / 4), from.y + kBoxHeight, end + kShift, to.y);
  } else {
    const int step = from.y > to.y ? -kGapDown / 2 : kBoxHeight + (kGapDown / 2);
    path = fmt::format("M{},{} h{} V{} H{} V{}", from.x, from.y + (kBoxHeight / 2), -kGapAcross / 2,
                       to.y + kBoxHeight - step, end - (3 * kShift), from.y > to.y ? bottom : to.y);
  }
  return path;
}

// The user's frames of all ranks as one tree, which forks where the ranks part.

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

PageData html_wait_graph(const std::vector<RankGroup>& groups) {
  if (std::ranges::all_of(groups, [](const RankGroup& group) { return group.waits_for.empty() && !group.is_culprit; }))
    return nullptr;
  const auto rows = rows_of_groups(groups);
  std::size_t widest = 0;
  for (const auto& row : rows) widest = std::max(widest, row.size());
  std::map<std::size_t, Corner> corners;
  int y = kMargin;
  for (const auto& row : rows) {
    int x = kMargin + (static_cast<int>(widest - row.size()) * (kBoxWidth + kGapAcross) / 2);
    for (const std::size_t index : row) corners[index] = {std::exchange(x, x + kBoxWidth + kGapAcross), y};
    y += kBoxHeight + kGapDown;
  }
  PageData arrows = PageData::array();
  PageData boxes;
  for (const auto& [index, corner] : corners) {
    boxes.push_back(svg_box(groups[index], corner, groups[index].waits_for.contains(index)));
    for (const std::size_t other : groups[index].waits_for) {
      if (other != index && corners.contains(other)) arrows.push_back(svg_arrow(corner, corners[other]));
    }
  }
  return {{"width", (2 * kMargin) + (static_cast<int>(widest) * (kBoxWidth + kGapAcross)) - kGapAcross},
          {"height", y - kGapDown + kMargin},
          {"arrows", arrows},
          {"boxes", boxes},
          {"more", html_omission(groups.size(), corners.size(), "group")}};
}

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
