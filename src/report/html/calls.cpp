#include "report/html/parts.h"

namespace whyhang {
namespace {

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

PageData html_calls(const std::vector<CallTable>& tables) {
  PageData data;
  for (const CallTable& table : tables) data.push_back(call_table(table));
  return data;
}

}  // namespace whyhang
