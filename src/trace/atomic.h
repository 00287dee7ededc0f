// Access to fields of a mapped trace, which other threads and processes read at any moment.
#pragma once

#include <atomic>
#include <type_traits>

namespace whyhang::trace {

template <typename T>
T load(const T& field) {
  return std::atomic_ref(const_cast<T&>(field)).load(std::memory_order_acquire);
}

template <typename T>
void store(T& field, std::type_identity_t<T> value) {
  std::atomic_ref(field).store(value, std::memory_order_release);
}

// Returns the value before the addition.
template <typename T>
T fetch_add(T& field, std::type_identity_t<T> amount) {
  return std::atomic_ref(field).fetch_add(amount, std::memory_order_acq_rel);
}

// On failure `expected` receives the value found.
template <typename T>
bool compare_exchange(T& field, T& expected, std::type_identity_t<T> value) {
  return std::atomic_ref(field).compare_exchange_strong(expected, value, std::memory_order_acq_rel);
}

}  // namespace whyhang::trace
