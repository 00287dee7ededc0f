// What page.html shows in its sections. Each is null if it has nothing to show. Each bounds its size, and says what it
// leaves out.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "analyzer/views/overview.h"

namespace whyhang {

using PageData = nlohmann::json;

PageData html_buckets(const std::vector<ModelBuckets>& models, const Ranks& culprits);
PageData html_mesh(const Mesh& mesh, const std::vector<RankGroup>& groups);
PageData html_wait_graph(const std::vector<RankGroup>& groups);
PageData html_calls(const std::vector<CallTable>& tables);
PageData html_stacks(const std::vector<RankGroup>& groups);

// One line, clipped to a length that a page can show.
std::string html_text(const std::string& text, std::size_t max_bytes = 200);
// "and 3 more buckets", or null.
PageData html_omission(std::size_t total, std::size_t shown, std::string_view noun);
inline const char* html_class(bool is_culprit) { return is_culprit ? "culprit" : ""; }

}  // namespace whyhang
