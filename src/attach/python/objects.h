// Reads CPython's objects in another process. Whatever is not of the expected type reads as empty.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>
#include "attach/os/memory.h"
#include "attach/python/layouts.h"
#include "inspect/python_frames.h"

namespace whyhang::attach {

// A Memory as inspect/python_frames.h takes it.
struct MemoryHandle {
  Memory* memory;

  void copy(void* to, const char* from, std::size_t bytes) const {
    memory->copy(to, reinterpret_cast<Address>(from), bytes);
  }
};

inline const char* as_object(Address address) { return reinterpret_cast<const char*>(address); }

struct Item {
  Address key;
  Address value;
};

class Objects {
 public:
  static bool knows_version(int minor_version);
  Objects(Memory& memory, int minor_version);

  Memory& memory() const { return memory_; }
  const inspect::PythonLayout& frame_layout() const { return frame_layout_; }
  const ObjectLayout& layout() const { return layout_; }

  const std::string& type_name(Address object);
  // By the name of its class, or of a base of that.
  bool is_a(Address object, std::string_view class_name);
  bool is_dict(Address object);

  std::string text(Address object);  // of a str or bytes
  std::optional<std::int64_t> integer(Address object);
  std::vector<Address> elements(Address list_or_tuple);
  std::vector<Item> items(Address dict);
  // Only those that the object itself holds.
  std::vector<Item> attributes(Address object);

  // These give zero if there is none.
  Address find(const std::vector<Item>& items, std::string_view key);
  Address attribute(Address object, std::string_view name) { return find(attributes(object), name); }
  // The C++ object behind one of pybind11's.
  Address bound_object(Address object);

 private:
  struct Type {
    std::string name;
    std::uint64_t flags = 0;
  };

  bool is_type(Address type);
  const Type& type_at(Address type);
  bool has_flag(Address object, unsigned bit);
  std::vector<Item> read_table(Address keys, Address values);

  Memory& memory_;
  const inspect::PythonLayout& frame_layout_;
  const ObjectLayout& layout_;
  std::unordered_map<Address, Type> types_;
};

}  // namespace whyhang::attach
