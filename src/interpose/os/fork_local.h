// State that belongs to one trace. A forked child must neither write into its parent's trace nor use Refs into it.
#pragma once

#include <cstddef>
#include <cstring>
#include <type_traits>

namespace whyhang::interpose {

class ForkLocalBase {
 public:
  static void clear_all() {
    for (ForkLocalBase* state = first_; state != nullptr; state = state->next_) {
      std::memset(state->value_, 0, state->bytes_);
    }
  }

 protected:
  ForkLocalBase(void* value, std::size_t bytes) : value_(value), bytes_(bytes), next_(first_) { first_ = this; }

 private:
  static inline ForkLocalBase* first_ = nullptr;
  void* value_;
  std::size_t bytes_;
  ForkLocalBase* next_;
};

// For static storage only. All zeros is T's initial state, so a process that never communicates touches none of it.
template <typename T>
class ForkLocal : ForkLocalBase {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  ForkLocal() : ForkLocalBase(storage_, sizeof(T)) {}
  T& operator*() { return *reinterpret_cast<T*>(storage_); }
  T* operator->() { return &**this; }

 private:
  alignas(T) std::byte storage_[sizeof(T)];
};

}  // namespace whyhang::interpose
