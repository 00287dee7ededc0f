// The parts of the HTML report. Each is a whole <section>, or empty if it has nothing to show. Each bounds its size,
// and says what it leaves out.
#pragma once

#include <string>
#include <string_view>

#include "analyzer/views/overview.h"

namespace whyhang {

std::string html_buckets(const std::vector<ModelBuckets>& models, const Ranks& culprits);
std::string html_wait_graph(const std::vector<RankGroup>& groups);
std::string html_calls(const std::vector<CallTable>& tables);
std::string html_stacks(const std::vector<RankGroup>& groups);

// Escaped, and clipped to a length that a page can show.
std::string html_text(const std::string& text, std::size_t most_bytes = 200);
std::string html_section(std::string_view id, std::string_view title, const std::string& body);
// "and 3 more buckets", or nothing.
std::string html_omission(std::size_t total, std::size_t shown, std::string_view noun);

}  // namespace whyhang
