// Picks fields out of a line of text. Whatever is not there gives nothing, and leaves the cursor where it was.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

#include "analyzer/ingest/io/limits.h"

namespace whyhang {

// None unless the whole text is such a number.
template <typename Number, typename... Base>
std::optional<Number> parse_number(std::string_view text, Base... base) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(std::string_view text) : rest_(text) {}

  std::string_view rest() const { return rest_; }

  // Moves behind the next `marker`.
  bool skip_past(std::string_view marker) {
    const std::size_t found = rest_.find(marker);
    if (found != std::string_view::npos) rest_.remove_prefix(found + marker.size());
    return found != std::string_view::npos;
  }
  bool take(std::string_view literal) {
    skip_blanks();
    return rest_.starts_with(literal) && skip_past(literal);
  }
  std::optional<std::uint64_t> number() {
    skip_blanks();
    std::uint64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
    if (error != std::errc{}) return std::nullopt;
    rest_.remove_prefix(end - rest_.begin());
    return value;
  }
  std::optional<std::int32_t> rank() {
    const auto value = number();
    return value && *value < kMaxRanks ? std::optional(static_cast<std::int32_t>(*value)) : std::nullopt;
  }
  std::string_view word(std::string_view ends = " \t") {
    skip_blanks();
    const std::string_view found = rest_.substr(0, rest_.find_first_of(ends));
    rest_.remove_prefix(found.size());
    return found;
  }

  // A cursor behind the next `marker`, or an empty one. This one stays.
  Cursor after(std::string_view marker) const {
    Cursor copy = *this;
    return copy.skip_past(marker) ? copy : Cursor("");
  }
  bool has(std::string_view marker) const { return rest_.find(marker) != std::string_view::npos; }

 private:
  void skip_blanks() { rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t"))); }

  std::string_view rest_;
};

}  // namespace whyhang
