// The grid of ranks by DDP buckets. A cell opens to its parameters.
#include <fmt/format.h>

#include <algorithm>

#include "report/html/parts.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxGridModels = 4;
constexpr std::size_t kMaxGridRows = 8;
constexpr std::size_t kMaxGridColumns = 200;
constexpr std::size_t kNamesInAllCells = 12'000;
constexpr std::size_t kLongestName = 120;

// Those that lack a gradient come first.
std::string bucket_cell(const BucketState& bucket, std::size_t most_names) {
  const std::set<std::string> missing(bucket.not_ready.begin(), bucket.not_ready.end());
  std::vector<std::string> names = bucket.parameters;
  std::ranges::stable_partition(names, [&](const std::string& name) { return missing.contains(name); });
  const std::size_t shown = std::min(names.size(), most_names);
  std::string items;
  for (std::size_t index = 0; index < shown; ++index) {
    items += missing.contains(names[index])
                 ? "<li class=\"lacks\">" + html_text(names[index], kLongestName) + " (no gradient)"
                 : "<li>" + html_text(names[index], kLongestName);
  }
  return fmt::format("<td class=\"{}\"><details><summary>{}/{}</summary><ul>{}</ul>{}</details></td>",
                     bucket.launched   ? "launched"
                     : missing.empty() ? "ready"
                                       : "short",
                     names.size() - bucket.not_ready.size(), names.size(), items,
                     html_omission(names.size(), shown, "parameter"));
}

std::string bucket_grid(const ModelBuckets& model, const Ranks& culprits, std::size_t most_names) {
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
  if (rows.empty()) return "";

  // Where not all fit, the first bucket that was not launched is among those that do.
  const std::size_t columns = std::min(buckets, kMaxGridColumns);
  const auto launched =
      static_cast<std::size_t>(std::ranges::count(rows.front()->buckets, true, &BucketState::launched));
  const std::size_t first = std::min(launched - std::min(launched, columns / 2), buckets - columns);
  const std::size_t names_per_cell = most_names / std::max<std::size_t>(1, rows.size() * columns);

  std::string table = "<tr><th></th>";
  for (std::size_t index = first; index < first + columns; ++index) table += fmt::format("<th>bucket {}</th>", index);
  for (const ReplicaBuckets* row : rows) {
    table +=
        fmt::format("</tr>\n<tr class=\"{}\"><th>{}<small>step {}: {}</small></th>", is_blamed(row) ? "culprit" : "",
                    html_text(name_ranks(row->ranks)), row->step, html_text(row->state));
    for (std::size_t index = first; index < std::min(first + columns, row->buckets.size()); ++index)
      table += bucket_cell(row->buckets[index], names_per_cell);
  }
  return fmt::format("<h3>{}{}{}</h3><div class=\"scroll\"><table class=\"grid\">{}</tr></table></div>{}{}\n",
                     html_text(model.name), model.find_unused_parameters ? ", find_unused_parameters" : "",
                     model.static_graph ? ", static_graph" : "", table, html_omission(buckets, columns, "bucket"),
                     html_omission(model.replicas.size(), rows.size(), "row"));
}

}  // namespace

std::string html_buckets(const std::vector<ModelBuckets>& models, const Ranks& culprits) {
  if (models.empty()) return "";
  std::string body =
      "<p class=\"faint\">Gradients that are ready in the latest step: <span class=\"launched\">launched</span> "
      "<span class=\"ready\">ready, not launched</span> <span class=\"short\">short of gradients</span> "
      "A cell opens to its parameters.</p>\n";
  const std::size_t shown = std::min(models.size(), kMaxGridModels);
  for (std::size_t index = 0; index < shown; ++index)
    body += bucket_grid(models[index], culprits, kNamesInAllCells / shown);
  return html_section("buckets", "DDP buckets", body + html_omission(models.size(), shown, "model"));
}

}  // namespace whyhang
