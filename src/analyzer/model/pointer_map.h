// A hash map from the parts of a job, in one array. A wide job has a million of them, and allocating a node for each
// takes longer than the analysis.
#pragma once

#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace whyhang {

// An insertion may move the other values. Null is no key.
template <typename Part, typename Value>
class PointerMap {
 public:
  bool empty() const { return size_ == 0; }
  const Value* find(const Part* key) const {
    const Slot& slot = slots_[place_of(key)];
    return slot.first == nullptr ? nullptr : &slot.second;
  }
  bool contains(const Part* key) const { return find(key) != nullptr; }

  // Also returns whether the key is new.
  std::pair<Value&, bool> try_emplace(const Part* key, Value value = {}) {
    if (2 * size_ >= slots_.size()) grow();
    Slot& slot = slots_[place_of(key)];
    if (slot.first != nullptr) return {slot.second, false};
    ++size_;
    slot = {key, std::move(value)};
    return {slot.second, true};
  }
  Value& operator[](const Part* key) { return try_emplace(key).first; }

 private:
  using Slot = std::pair<const Part*, Value>;

  std::size_t place_of(const Part* key) const {
    const unsigned spare_bits = std::countl_zero(slots_.size()) + 1;
    std::size_t place = (reinterpret_cast<std::uintptr_t>(key) * 0x9e3779b97f4a7c15U) >> spare_bits;
    while (slots_[place].first != nullptr && slots_[place].first != key) place = (place + 1) & (slots_.size() - 1);
    return place;
  }
  void grow() {
    for (Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (slot.first != nullptr) slots_[place_of(slot.first)] = std::move(slot);
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  std::size_t size_ = 0;
};

}  // namespace whyhang
