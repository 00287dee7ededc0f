// The tables of the page: ranks by DDP buckets, where a cell opens to its parameters, and ranks by recent calls.
#include <algorithm>
#include <ranges>

#include "report/html/parts.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxGridModels = 4;
constexpr std::size_t kMaxGridRows = 8;
constexpr std::size_t kMaxGridColumns = 200;
constexpr std::size_t kNamesInAllCells = 12'000;
constexpr std::size_t kLongestName = 120;

// Those that lack a gradient come first.
PageData bucket_cell(const BucketState& bucket, std::size_t max_names) {
  const std::set<std::string> missing(bucket.not_ready.begin(), bucket.not_ready.end());
  std::vector<std::string> names = bucket.parameters;
  std::ranges::stable_partition(names, [&](const std::string& name) { return missing.contains(name); });
  PageData cell{{"class", bucket.launched   ? "launched"
                          : missing.empty() ? "ready"
                                            : "short"},
                {"ready", names.size() - bucket.not_ready.size()},
                {"all", names.size()},
                {"lacking", PageData::array()},
                {"others", PageData::array()},
                {"more", html_omission(names.size(), max_names, "parameter")}};
  for (const std::string& name : names | std::views::take(max_names))
    cell[missing.contains(name) ? "lacking" : "others"].push_back(html_text(name, kLongestName));
  return cell;
}

PageData bucket_grid(const ModelBuckets& model, const Ranks& culprits, std::size_t max_names) {
  const auto is_blamed = [&](const ReplicaBuckets* row) {
    return std::ranges::any_of(row->ranks, [&](GlobalRank rank) { return culprits.contains(rank); });
  };
  std::vector<const ReplicaBuckets*> rows;
  std::size_t buckets = 0;
  for (const ReplicaBuckets& row : model.replicas) {
    rows.push_back(&row);
    buckets = std::max(buckets, row.buckets.size());
  }
  std::ranges::stable_partition(rows, is_blamed);
  rows.resize(std::min(rows.size(), kMaxGridRows));

  // Where not all fit, the first bucket that was not launched is among those that do.
  const std::size_t columns = std::min(buckets, kMaxGridColumns);
  const auto launched =
      static_cast<std::size_t>(std::ranges::count(rows.front()->buckets, true, &BucketState::launched));
  const std::size_t first = std::min(launched - std::min(launched, columns / 2), buckets - columns);
  const std::size_t names_per_cell = max_names / std::max<std::size_t>(1, rows.size() * columns);

  PageData grid{{"title", html_text(model.name) + (model.find_unused_parameters ? ", find_unused_parameters" : "") +
                              (model.static_graph ? ", static_graph" : "")},
                {"columns", PageData::array()},
                {"more", PageData::array({html_omission(buckets, columns, "bucket"),
                                          html_omission(model.replicas.size(), rows.size(), "row")})}};
  for (std::size_t index = first; index < first + columns; ++index) grid["columns"].push_back(index);
  for (const ReplicaBuckets* row : rows) {
    PageData cells = PageData::array();
    for (std::size_t index = first; index < std::min(first + columns, row->buckets.size()); ++index)
      cells.push_back(bucket_cell(row->buckets[index], names_per_cell));
    grid["rows"].push_back({{"class", html_class(is_blamed(row))},
                            {"ranks", html_text(name_ranks(row->ranks))},
                            {"step", row->step},
                            {"state", html_text(row->state)},
                            {"cells", cells}});
  }
  return grid;
}

PageData call_table(const CallTable& table) {
  constexpr std::size_t kMaxColumns = 6;
  // Many culprits must not push out the ranks that they differ from.
  std::vector<const CallColumn*> columns;
  const bool has_others = !table.columns.back().is_culprit;
  for (const CallColumn& column : table.columns) {
    if (columns.size() < kMaxColumns - (column.is_culprit && has_others ? 1 : 0)) columns.push_back(&column);
  }
  PageData data{{"communicator", html_text(table.communicator)},
                {"rows", PageData::array()},
                {"more", html_omission(table.columns.size(), columns.size(), "column")}};
  for (const CallColumn* column : columns)
    data["columns"].push_back(
        {{"class", html_class(column->is_culprit)}, {"ranks", html_text(name_ranks(column->ranks))}});
  for (std::size_t row = 0; row < columns.front()->cells.size(); ++row) {
    PageData cells;
    for (const CallColumn* column : columns) {
      const CallCell& cell = column->cells[row];
      cells.push_back({{"is_known", cell.is_known}, {"call", html_text(cell.call)}, {"place", html_text(cell.place)}});
    }
    const std::uint64_t index = table.first_index + row;
    data["rows"].push_back({{"index", index}, {"diverges", index == table.divergence}, {"cells", cells}});
  }
  return data;
}

}  // namespace

PageData html_buckets(const std::vector<ModelBuckets>& models, const Ranks& culprits) {
  if (models.empty()) return nullptr;
  const std::size_t shown = std::min(models.size(), kMaxGridModels);
  PageData grids = PageData::array();
  for (const ModelBuckets& model : models | std::views::take(shown)) {
    if (!model.replicas.empty()) grids.push_back(bucket_grid(model, culprits, kNamesInAllCells / shown));
  }
  return {{"grids", grids}, {"more", html_omission(models.size(), shown, "model")}};
}

PageData html_calls(const std::vector<CallTable>& tables) {
  PageData data;
  for (const CallTable& table : tables) data.push_back(call_table(table));
  return data;
}

}  // namespace whyhang
