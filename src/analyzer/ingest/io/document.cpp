#include "analyzer/ingest/io/document.h"

#include <algorithm>
#include <string>

#include "analyzer/ingest/io/cursor.h"
#include "analyzer/ingest/io/limits.h"

namespace whyhang {

std::optional<std::int64_t> Value::number_in_text() const { return parse_number<std::int64_t>(text()); }

Value Document::at(Value dict, std::string_view key) const {
  Value found;
  for_each_field(dict, [&](Value name, Value value) {
    if (name.text() == key) found = value;
  });
  return found;
}

void Document::refuse_size() {
  throw InputError("holds more than " + std::to_string(kMaxValuesInDump) +
                   " values, which is the limit; dump again with a smaller TORCH_FR_BUFFER_SIZE");
}

Value Document::add_container(Value::Type type) {
  containers_.emplace_back();
  check_count(containers_.size());
  return {.type = type, .container = containers_.size() - 1};
}

// A pickle may fill a container in several batches. It then moves to the end, with room to double.
void Document::append(Value container, std::span<const Value> more) {
  Container& place = containers_[container.container];
  const std::size_t size = place.size + more.size();
  if (place.size == 0) {
    place.start = static_cast<std::uint32_t>(items_.size());
    place.capacity = static_cast<std::uint32_t>(size);
    items_.insert(items_.end(), more.begin(), more.end());
  } else {
    if (size > place.capacity) {
      const std::size_t start = items_.size();
      check_count(start + (2 * size));
      items_.resize(start + (2 * size));
      std::copy_n(items_.data() + place.start, place.size, items_.data() + start);
      place.start = static_cast<std::uint32_t>(start);
      place.capacity = static_cast<std::uint32_t>(2 * size);
    }
    std::ranges::copy(more, items_.data() + place.start + place.size);
  }
  place.size = static_cast<std::uint32_t>(size);
  check_count(items_.size());
}

Value Document::add_text(std::string_view text) {
  auto* copy = static_cast<char*>(texts_.allocate(text.size() + 1, 1));
  std::ranges::copy(text, copy);
  return Value::of(std::string_view(copy, text.size()));
}

void Document::clear() {
  containers_.clear();
  items_.clear();
  texts_.release();
}

}  // namespace whyhang
