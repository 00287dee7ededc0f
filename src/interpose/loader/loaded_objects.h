// What the dynamic loader has mapped, read from the objects' own headers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace whyhang::interpose {

struct AddressRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;

  bool contains(const void* address) const { return reinterpret_cast<std::uintptr_t>(address) - begin < end - begin; }
};

struct LoadedObject {
  std::string path;  // empty for the program
  std::string soname;
  std::vector<std::string> needed;
  AddressRange range;
  bool defines_versions = false;
  std::uintptr_t bias = 0;  // what is added to the addresses in its file
};

// In the order of loading, so the program is first.
std::vector<LoadedObject> loaded_objects();
std::optional<LoadedObject> object_at(const void* address);
// The readable segment that holds the address, or an empty range.
AddressRange segment_at(const void* address);
// Empty unless the object at `address` has the loader bind the symbol. Then the version that it asks for, or "".
std::optional<std::string> imported_version(const void* address, std::string_view symbol);
// Every symbol that it has the loader bind, some more than once. The names are valid while it stays loaded.
std::vector<const char*> imported_names(const void* address);
// A word in which the loader puts the address of a symbol.
struct ImportSlot {
  const char* name;
  void** place;
  bool is_protected;  // the loader has made its page read-only
};
// Those whose names start with `prefix`, or have one letter before it. Valid while the object stays loaded.
std::vector<ImportSlot> import_slots(const void* address, std::string_view prefix);
// These grow whenever an object is loaded or unloaded.
std::uint64_t count_of_loads();
std::uint64_t count_of_unloads();
// Whether the loader has called the code that runs, as it does a library's constructor.
bool is_called_by_loader();

// The linker defines both.
[[gnu::visibility("hidden")]] extern const char start_of_library[] __asm__("__ehdr_start");
[[gnu::visibility("hidden")]] extern const char end_of_library[] __asm__("_end");

// Whether the address is in this library.
inline bool is_ours(const void* address) {
  return AddressRange{reinterpret_cast<std::uintptr_t>(start_of_library),
                      reinterpret_cast<std::uintptr_t>(end_of_library)}
      .contains(address);
}

}  // namespace whyhang::interpose
