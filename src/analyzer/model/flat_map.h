// A map in one sorted array. A job has a few of them for each rank, most with a handful of keys that come in order.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

namespace whyhang {

// An insertion moves the other values.
template <typename Key, typename Value>
class FlatMap {
 public:
  using key_type = Key;
  using mapped_type = Value;

  bool empty() const { return items_.empty(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

  auto find(const Key& key) const {
    const auto found = std::ranges::lower_bound(items_, key, {}, &Item::first);
    return found != items_.end() && found->first == key ? found : items_.end();
  }
  bool contains(const Key& key) const { return find(key) != end(); }

  auto try_emplace(const Key& key, Value value = {}) {
    constexpr std::size_t kUsualSize = 16;
    if (items_.size() == 1) items_.reserve(kUsualSize);
    const auto place = items_.empty() || items_.back().first < key
                           ? items_.end()
                           : std::ranges::lower_bound(items_, key, {}, &Item::first);
    if (place != items_.end() && place->first == key) return std::pair(place, false);
    return std::pair(items_.emplace(place, key, std::move(value)), true);
  }
  Value& operator[](const Key& key) { return try_emplace(key).first->second; }

 private:
  using Item = std::pair<Key, Value>;

  std::vector<Item> items_;
};

}  // namespace whyhang
