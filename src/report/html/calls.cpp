#include <fmt/format.h>

#include <algorithm>

#include "report/html/parts.h"

namespace whyhang {
namespace {

std::string call_table(const CallTable& table) {
  constexpr std::size_t kMaxColumns = 6;
  // Many culprits must not push out the ranks that they differ from.
  std::vector<const CallColumn*> columns;
  const bool has_others = !table.columns.back().is_culprit;
  for (const CallColumn& column : table.columns) {
    if (columns.size() < kMaxColumns - (column.is_culprit && has_others ? 1 : 0)) columns.push_back(&column);
  }
  std::string rows = "<tr><th>call</th>";
  for (const CallColumn* column : columns)
    rows += fmt::format("<th class=\"{}\">{}</th>", column->is_culprit ? "culprit" : "",
                        html_text(name_ranks(column->ranks)));
  for (std::size_t row = 0; row < columns.front()->cells.size(); ++row) {
    const std::uint64_t index = table.first_index + row;
    const bool diverges = index == table.divergence;
    rows += fmt::format("</tr>\n<tr class=\"{}\"><th>{}{}</th>", diverges ? "divergence" : "", index,
                        diverges ? "<small>first divergence</small>" : "");
    for (const CallColumn* column : columns) {
      const CallCell& cell = column->cells[row];
      rows += cell.is_known ? fmt::format("<td><code>{}</code> <span class=\"faint\">{}</span></td>",
                                          html_text(cell.call), html_text(cell.place))
                            : fmt::format("<td><i>{}</i></td>", html_text(cell.call));
    }
  }
  return fmt::format("<h3>In {}</h3><div class=\"scroll\"><table>{}</tr></table></div>{}\n",
                     html_text(table.communicator), rows,
                     html_omission(table.columns.size(), columns.size(), "column"));
}

}  // namespace

std::string html_calls(const std::vector<CallTable>& tables) {
  std::string body;
  for (const CallTable& table : tables) body += call_table(table);
  return html_section("calls", "Collectives, side by side", body);
}

}  // namespace whyhang
