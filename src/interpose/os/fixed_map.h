// A hash table for the hot path: it takes no lock and allocates nothing. All zeros is the empty table.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "trace/atomic.h"
#include "trace/hash.h"

namespace whyhang::interpose {

inline std::uint64_t key_of(const void* address) { return trace::Hash().add_address(address).value(); }

// Keys are Hash values. Threads that add one key at once may both succeed, so values must be interchangeable or the
// caller must own the key.
template <typename Value, std::size_t Capacity>
class FixedMap {
  static_assert(std::has_single_bit(Capacity));

 public:
  Value* find(std::uint64_t key) {
    const std::size_t slot = slot_of(key);
    return slot == Capacity ? nullptr : &values_[slot];
  }
  Value get(std::uint64_t key) {
    const Value* value = find(key);
    return value == nullptr ? Value{} : *value;
  }
  void prefetch(std::uint64_t key) const {
    __builtin_prefetch(&keys_[key % Capacity]);
    __builtin_prefetch(&values_[key % Capacity]);
  }

  // False when there is no room.
  bool set(std::uint64_t key, const Value& value) {
    if (Value* existing = find(key)) {
      *existing = value;
      return true;
    }
    for (std::size_t probe = 0; probe < kMaxProbes; ++probe) {
      const std::size_t slot = (key + probe) % Capacity;
      std::uint64_t found = trace::load(keys_[slot]);
      if ((found != kEmpty && found != kErased) || !trace::compare_exchange(keys_[slot], found, kFilling)) continue;
      values_[slot] = value;
      trace::store(keys_[slot], key);
      return true;
    }
    return false;
  }

  void erase(std::uint64_t key) {
    if (const std::size_t slot = slot_of(key); slot != Capacity) trace::store(keys_[slot], kErased);
  }

  // `decide` sees every value.
  template <typename Decide>
  void erase_if(const Decide& decide) {
    for (std::size_t slot = 0; slot < Capacity; ++slot) {
      std::uint64_t key = trace::load(keys_[slot]);
      if (key > kFilling && decide(values_[slot])) trace::compare_exchange(keys_[slot], key, kErased);
    }
  }

  void clear() {
    for (std::uint64_t& slot : keys_) {
      std::uint64_t key = trace::load(slot);
      if (key != kEmpty && key != kFilling) trace::compare_exchange(slot, key, kEmpty);
    }
  }

  // Erases the key that is in the first place where this one could go.
  void evict_for(std::uint64_t key) {
    std::uint64_t other = trace::load(keys_[key % Capacity]);
    if (other > kFilling) trace::compare_exchange(keys_[key % Capacity], other, kErased);
  }

 private:
  static constexpr std::uint64_t kEmpty = 0;
  static constexpr std::uint64_t kErased = 2;
  static constexpr std::uint64_t kFilling = 3;
  static constexpr std::size_t kMaxProbes = 32;

  // Capacity if the key is absent.
  std::size_t slot_of(std::uint64_t key) const {
    for (std::size_t probe = 0; probe < kMaxProbes; ++probe) {
      const std::size_t slot = (key + probe) % Capacity;
      const std::uint64_t found = trace::load(keys_[slot]);
      if (found == key) return slot;
      if (found == kEmpty) break;
    }
    return Capacity;
  }

  // Apart from the values: in a long job most slots have been erased at some time, and a miss reads all its probes.
  std::array<std::uint64_t, Capacity> keys_;
  std::array<Value, Capacity> values_;
};

}  // namespace whyhang::interpose
