// The user's frames of all ranks as one tree, which forks where the ranks part.
#include <fmt/format.h>

#include <algorithm>

#include "report/html/parts.h"
#include "report/report.h"

namespace whyhang {
namespace {

using Groups = std::vector<const RankGroup*>;

std::string stack_item(const Groups& groups, const std::string& label, const std::string& below) {
  Ranks ranks;
  for (const RankGroup* group : groups) ranks.insert(group->ranks.begin(), group->ranks.end());
  return fmt::format("<li><b class=\"{}\">{}</b> {}{}</li>\n",
                     std::ranges::all_of(groups, &RankGroup::is_culprit) ? "culprit" : "", html_text(name_ranks(ranks)),
                     label, below);
}

std::string stack_tree(Groups groups, std::size_t depth) {
  std::string items;
  while (!groups.empty()) {
    const RankGroup& first = *groups.front();
    if (depth == first.frames.size()) {
      items += stack_item({&first}, html_text(first.state + (first.call.empty() ? "" : ": " + first.call)), "");
      groups.erase(groups.begin());
      continue;
    }
    const UserFrame& frame = first.frames[depth];
    const auto others = std::ranges::stable_partition(
        groups, [&](const RankGroup* group) { return depth < group->frames.size() && group->frames[depth] == frame; });
    const Groups alike(groups.begin(), others.begin());
    groups.erase(groups.begin(), others.begin());
    items += stack_item(alike,
                        fmt::format("<code>{}</code> <span class=\"faint\">{}:{}</span>", html_text(frame.function),
                                    html_text(display_path(frame.file)), frame.line),
                        stack_tree(alike, depth + 1));
  }
  return "<ul>" + items + "</ul>";
}

}  // namespace

std::string html_stacks(const std::vector<RankGroup>& groups) {
  constexpr std::size_t kMaxLeaves = 64;
  Groups shown;
  for (std::size_t index = 0; index < std::min(groups.size(), kMaxLeaves); ++index) shown.push_back(&groups[index]);
  return html_section("stacks", "Merged stacks",
                      shown.empty() ? "" : stack_tree(shown, 0) + html_omission(groups.size(), shown.size(), "group"));
}

}  // namespace whyhang
