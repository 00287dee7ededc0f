#include "analyzer/model/ranks.h"

namespace whyhang {

std::string ranges_of(const Ranks& ranks) {
  std::string text;
  for (auto next = ranks.begin(); next != ranks.end();) {
    const auto first = static_cast<std::int64_t>(*next);
    std::int64_t last = first;
    for (++next; next != ranks.end() && static_cast<std::int64_t>(*next) == last + 1; ++next) ++last;
    text += (text.empty() ? "" : ", ") + std::to_string(first);
    if (last > first) text += (last == first + 1 ? ", " : "-") + std::to_string(last);
  }
  return text;
}

// The members of a group in a wide job rarely fold into few ranges.
std::string name_ranks(const Ranks& ranks) {
  constexpr std::size_t kLongestList = 60;
  const std::string text = ranges_of(ranks);
  if (text.size() <= kLongestList) return (ranks.size() == 1 ? "rank " : "ranks ") + text;
  return std::to_string(ranks.size()) + " ranks (" + text.substr(0, text.rfind(", ", kLongestList / 2)) + ", ...)";
}

}  // namespace whyhang
