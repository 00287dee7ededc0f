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
    Slot* slot = slot_of(key);
    return slot == nullptr ? nullptr : &slot->value;
  }
  Value get(std::uint64_t key) {
    const Value* value = find(key);
    return value == nullptr ? Value{} : *value;
  }

  // False when there is no room.
  bool set(std::uint64_t key, const Value& value) {
    if (Value* existing = find(key)) {
      *existing = value;
      return true;
    }
    for (std::size_t probe = 0; probe < kMostProbes; ++probe) {
      Slot& slot = slots_[(key + probe) % Capacity];
      std::uint64_t found = trace::load(slot.key);
      if ((found != kEmpty && found != kErased) || !trace::compare_exchange(slot.key, found, kFilling)) continue;
      slot.value = value;
      trace::store(slot.key, key);
      return true;
    }
    return false;
  }

  void erase(std::uint64_t key) {
    if (Slot* slot = slot_of(key)) trace::store(slot->key, kErased);
  }

 private:
  static constexpr std::uint64_t kEmpty = 0;
  static constexpr std::uint64_t kErased = 2;
  static constexpr std::uint64_t kFilling = 3;
  static constexpr std::size_t kMostProbes = 32;

  struct Slot {
    std::uint64_t key;
    Value value;
  };

  Slot* slot_of(std::uint64_t key) {
    for (std::size_t probe = 0; probe < kMostProbes; ++probe) {
      Slot& slot = slots_[(key + probe) % Capacity];
      const std::uint64_t found = trace::load(slot.key);
      if (found == key) return &slot;
      if (found == kEmpty) break;
    }
    return nullptr;
  }

  std::array<Slot, Capacity> slots_;
};

}  // namespace whyhang::interpose
