// Stand-ins for the C++ types that hooked functions take and return.
#pragma once

#include <array>
#include <cstddef>
#include <span>

namespace whyhang::interpose {

// A class that is passed by value and has a destructor travels as a pointer, like a reference.
template <typename T>
struct Vector {
  T* first;
  T* last;
  T* end_of_storage;

  std::span<T> elements() const { return {first, last}; }
};

struct Tensor {
  const void* implementation;
};
using Tensors = Vector<Tensor>;

// A smart pointer or vector that a hook hands back. The user-provided destructor makes it return through hidden
// storage, as the real type does, and does nothing, since the caller owns the value.
template <std::size_t Words>
struct Returned {
  std::array<void*, Words> words;
  ~Returned() {}  // NOLINT(modernize-use-equals-default,performance-trivially-destructible)
};

}  // namespace whyhang::interpose
