#include "analyzer/model/words.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

namespace whyhang {

std::string count_of(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string list_some(const std::vector<std::string>& items) {
  constexpr std::size_t kMaxListed = 4;
  const std::size_t shown = items.size() <= kMaxListed + 1 ? items.size() : kMaxListed;
  std::string text =
      fmt::format("{}", fmt::join(items.begin(), items.begin() + static_cast<std::ptrdiff_t>(shown), ", "));
  return shown == items.size() ? text : fmt::format("{} and {} more", text, items.size() - shown);
}

std::string spell_time(double seconds_since_1970) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(static_cast<std::time_t>(seconds_since_1970)));
}

std::string_view agree(const Ranks& ranks, std::string_view singular, std::string_view plural) {
  return ranks.size() == 1 ? singular : plural;
}

}  // namespace whyhang
