// A FixedMap for what must not be forgotten. Only the keys that do not fit into it cost a lock and memory.
#pragma once

#include <mutex>
#include <unordered_map>

#include "interpose/os/fixed_map.h"
#include "interpose/os/spin_lock.h"

namespace whyhang::interpose {

template <typename Value, std::size_t Capacity>
class GrowingMap {
 public:
  Value* find(std::uint64_t key) {
    Value* value = fixed_.find(key);
    return value != nullptr || trace::load(overflow_) == nullptr ? value : find_in_overflow(key);
  }
  Value get(std::uint64_t key) {
    const Value* value = find(key);
    return value == nullptr ? Value{} : *value;
  }

  void set(std::uint64_t key, const Value& value) {
    if (Value* existing = trace::load(overflow_) == nullptr ? nullptr : find_in_overflow(key)) {
      *existing = value;
    } else if (!fixed_.set(key, value)) {
      add_to_overflow(key, value);
    }
  }

  void erase(std::uint64_t key) {
    fixed_.erase(key);
    if (trace::load(overflow_) == nullptr) return;
    const std::scoped_lock lock(lock_);
    overflow_->erase(key);
  }

  // `decide` sees every value, and may also change it.
  template <typename Decide>
  void erase_if(const Decide& decide) {
    fixed_.erase_if(decide);
    if (trace::load(overflow_) == nullptr) return;
    const std::scoped_lock lock(lock_);
    for (auto next = overflow_->begin(); next != overflow_->end();)
      next = decide(next->second) ? overflow_->erase(next) : std::next(next);
  }

 private:
  using Overflow = std::unordered_map<std::uint64_t, Value>;

  [[gnu::cold, gnu::noinline]] Value* find_in_overflow(std::uint64_t key) {
    const std::scoped_lock lock(lock_);
    const auto found = overflow_->find(key);
    return found == overflow_->end() ? nullptr : &found->second;
  }

  [[gnu::cold, gnu::noinline]] void add_to_overflow(std::uint64_t key, const Value& value) {
    const std::scoped_lock lock(lock_);
    if (overflow_ == nullptr) trace::store(overflow_, new Overflow);
    (*overflow_)[key] = value;
  }

  Overflow* overflow_;
  SpinLock lock_;
  FixedMap<Value, Capacity> fixed_;
};

}  // namespace whyhang::interpose
