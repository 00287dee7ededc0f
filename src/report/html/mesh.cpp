// The ranks as a table: the mesh's last dimension runs across, and the others down.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "report/html/parts.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxMeshRows = 64;
constexpr std::size_t kMaxMeshColumns = 32;

// The first ones, but with those of the culprits among them.
template <typename Key>
std::set<Key> choose_shown(const std::map<Key, bool>& has_culprit, std::size_t most) {
  std::set<Key> shown;
  for (const bool only_culprits : {true, false}) {
    for (const auto& [key, has_one] : has_culprit) {
      if (shown.size() < most && (has_one || !only_culprits)) shown.insert(key);
    }
  }
  return shown;
}

PageData mesh_cell(GlobalRank rank, const RankGroup& group) {
  return {{"rank", static_cast<int>(rank)},
          {"class", group.is_culprit ? "short"
                    : group.waited   ? "ready"
                                     : ""},
          {"state", html_text(group.state + (group.call.empty() ? "" : ": " + group.call))}};
}

}  // namespace

PageData html_mesh(const Mesh& mesh, const std::vector<RankGroup>& groups) {
  std::map<std::vector<int>, std::pair<GlobalRank, const RankGroup*>> cells;
  std::map<std::vector<int>, bool> rows;
  std::map<int, bool> columns;
  for (const RankGroup& group : groups) {
    for (const GlobalRank rank : group.ranks) {
      const auto found = mesh.coordinates.find(rank);
      if (found == mesh.coordinates.end()) continue;
      const std::vector<int>& place = found->second;
      cells[place] = {rank, &group};
      rows[{place.begin(), place.end() - 1}] |= group.is_culprit;
      columns[place.back()] |= group.is_culprit;
    }
  }
  if (cells.empty()) return nullptr;
  const std::set<int> shown_columns = choose_shown(columns, kMaxMeshColumns);
  PageData table{{"columns", PageData::array()}, {"rows", PageData::array()}};
  for (const int column : shown_columns)
    table["columns"].push_back(html_text(fmt::format("{} {}", mesh.dimensions.back(), column)));
  for (std::vector<int> place : choose_shown(rows, kMaxMeshRows)) {
    std::string title;
    for (std::size_t axis = 0; axis < place.size(); ++axis)
      title += fmt::format("{}{} {}", axis == 0 ? "" : ", ", mesh.dimensions[axis], place[axis]);
    PageData row{{"title", html_text(title)}, {"cells", PageData::array()}};
    place.push_back(0);
    for (const int column : shown_columns) {
      place.back() = column;
      const auto cell = cells.find(place);
      row["cells"].push_back(cell == cells.end() ? PageData() : mesh_cell(cell->second.first, *cell->second.second));
    }
    table["rows"].push_back(std::move(row));
  }
  table["more"] = PageData::array({html_omission(rows.size(), table["rows"].size(), "row"),
                                   html_omission(columns.size(), shown_columns.size(), "column")});
  return table;
}

}  // namespace whyhang
