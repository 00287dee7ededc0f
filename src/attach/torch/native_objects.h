// Reads libstdc++'s containers and PyTorch's objects in another process, and checks each before it is believed.
#pragma once

#include <string>
#include <vector>
#include "attach/os/memory.h"
#include "attach/torch/layouts.h"

namespace whyhang::attach {

// An object is not as its layout says, because this PyTorch is built otherwise or the object has just changed.
struct UnexpectedLayout : std::exception {};

inline void expect(bool holds) {
  if (!holds) throw UnexpectedLayout();
}

// Null if the version, such as "2.11.0+cu130", is unknown.
const TorchLayout* layout_of_version(const std::string& version);

// These throw UnexpectedLayout.
class NativeObjects {
 public:
  NativeObjects(Memory& memory, const TorchLayout& layout) : memory_(memory), layout_(layout) {}

  Memory& memory() const { return memory_; }
  const TorchLayout& layout() const { return layout_; }

  // The mangled name of its dynamic type. Empty if it has none.
  std::string class_of(Address object);
  bool is_a(Address object, std::string_view part_of_name) {
    return class_of(object).find(part_of_name) != std::string::npos;
  }
  std::string text(Address string);
  std::size_t bytes_of_a_string() const { return layout_.has_old_strings ? sizeof(Address) : 4 * sizeof(Address); }

  // These give the addresses of the elements.
  std::vector<Address> in_vector(Address vector, std::size_t element_bytes);
  std::vector<Address> in_list(Address list);
  std::vector<Address> in_map(Address map);
  std::vector<Address> in_hash_table(Address table);
  // These give the elements themselves, each of one word.
  std::vector<std::uint64_t> words_of_vector(Address vector);
  std::vector<std::uint64_t> words_of_small_vector(Address vector);
  std::vector<std::uint64_t> words_of_deque(Address deque);

 private:
  std::vector<std::uint64_t> words_at(Address first, std::uint64_t count);

  Memory& memory_;
  const TorchLayout& layout_;
};

}  // namespace whyhang::attach
