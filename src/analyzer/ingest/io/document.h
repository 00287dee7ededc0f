// Plain data, from a pickle or from JSON. It is flat, so that a dump of thousands of entries costs few allocations.
#pragma once

#include <cstdint>
#include <memory_resource>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "analyzer/ingest/io/limits.h"

namespace whyhang {

struct Value {
  enum class Type : std::uint8_t { none, integer, text, list, dict };  // truth values are integers; reals are none

  Type type = Type::none;
  std::uint32_t size = 0;  // of a text
  union {
    std::int64_t integer = 0;
    const char* characters;
    std::size_t container;
  };

  static Value of(std::int64_t number) { return {.type = Type::integer, .integer = number}; }
  static Value of(std::string_view text) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size goes with it
    return {.type = Type::text, .size = static_cast<std::uint32_t>(text.size()), .characters = text.data()};
  }

  bool is_container() const { return type == Type::list || type == Type::dict; }
  std::string_view text() const { return type == Type::text ? std::string_view(characters, size) : std::string_view(); }
  // Also from a text, as which JSON dumps hold their counters.
  std::optional<std::int64_t> number() const { return type == Type::integer ? integer : number_in_text(); }

 private:
  std::optional<std::int64_t> number_in_text() const;
};

class Document {
 public:
  // Both throw InputError. The bytes of a pickle must outlive the result, and each call ends the life of the last.
  Value parse_pickle(std::string_view bytes);
  Value parse_json(std::string_view text);

  // A dict's keys and values alternate. Anything but a container has none.
  std::span<const Value> items(Value value) const {
    if (!value.is_container()) return {};
    const Container& container = containers_[value.container];
    return {items_.data() + container.start, container.size};
  }
  Value at(Value dict, std::string_view key) const;
  std::size_t container_count() const { return containers_.size(); }

  template <typename Visit>
  void for_each_field(Value dict, const Visit& visit) const {
    const std::span<const Value> fields = dict.type == Value::Type::dict ? items(dict) : std::span<const Value>();
    for (std::size_t index = 0; index + 1 < fields.size(); index += 2) visit(fields[index], fields[index + 1]);
  }

  // For the parsers.
  Value add_container(Value::Type type);
  void append(Value container, std::span<const Value> more);
  Value add_text(std::string_view text);
  static void check_count(std::size_t values) {
    if (values > kMaxValuesInDump) refuse_size();
  }

 private:
  [[noreturn]] static void refuse_size();

  struct Container {
    std::uint32_t start = 0;
    std::uint32_t size = 0;
    std::uint32_t capacity = 0;
  };

  void clear();

  std::vector<Container> containers_;
  std::vector<Value> items_;
  std::pmr::monotonic_buffer_resource texts_;
};

}  // namespace whyhang
