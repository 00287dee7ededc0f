#include "attach/python/objects.h"

#include <algorithm>
#include <bit>

namespace whyhang::attach {
namespace {

// The bits of tp_flags.
constexpr unsigned kInlineValues = 2;
constexpr unsigned kManagedDict = 4;
constexpr unsigned kIsInteger = 24;
constexpr unsigned kIsList = 25;
constexpr unsigned kIsTuple = 26;
constexpr unsigned kIsBytes = 27;
constexpr unsigned kIsText = 28;
constexpr unsigned kIsDict = 29;
constexpr unsigned kIsType = 31;

constexpr std::size_t kObjectHead = 16;
constexpr std::uint64_t kMaxElements = 1 << 21;

template <typename Layouts>
auto row_for(const Layouts& layouts, int minor_version) {
  return std::ranges::find(layouts, minor_version, &Layouts::value_type::minor_version);
}

}  // namespace

bool Objects::knows_version(int minor_version) {
  return row_for(inspect::kPythonLayouts, minor_version) != inspect::kPythonLayouts.end() &&
         row_for(kObjectLayouts, minor_version) != kObjectLayouts.end();
}

Objects::Objects(Memory& memory, int minor_version)
    : memory_(memory),
      frame_layout_(*row_for(inspect::kPythonLayouts, minor_version)),
      layout_(*row_for(kObjectLayouts, minor_version)) {}

// The type of a type is a metaclass, and so on up to `type`, which is its own. The flags alone do not tell: the links
// of the garbage collector's lists lie where an object has its type, and half of all addresses have any one bit set.
bool Objects::is_type(Address type) {
  constexpr int kMaxMetaclasses = 8;
  for (int depth = 0; depth < kMaxMetaclasses; ++depth) {
    const Address metaclass = memory_.pointer(type + inspect::kObjectType);
    if (((memory_.read<std::uint64_t>(metaclass + inspect::kTypeFlags) >> kIsType) & 1U) == 0) return false;
    if (metaclass == type) return memory_.c_string(memory_.pointer(type + inspect::kTypeName)) == "type";
    type = metaclass;
  }
  return false;
}

const Objects::Type& Objects::type_at(Address type) {
  const auto [known, is_new] = types_.try_emplace(type);
  if (is_new && is_type(type))
    known->second = {memory_.c_string(memory_.pointer(type + inspect::kTypeName)),
                     memory_.read<std::uint64_t>(type + inspect::kTypeFlags)};
  return known->second;
}

bool Objects::has_flag(Address object, unsigned bit) {
  return ((type_at(memory_.pointer(object + inspect::kObjectType)).flags >> bit) & 1U) != 0;
}

const std::string& Objects::type_name(Address object) {
  return type_at(memory_.pointer(object + inspect::kObjectType)).name;
}

bool Objects::is_dict(Address object) { return has_flag(object, kIsDict); }

bool Objects::is_a(Address object, std::string_view class_name) {
  constexpr int kMaxBases = 32;
  Address type = memory_.pointer(object + inspect::kObjectType);
  for (int depth = 0; type != 0 && depth < kMaxBases; ++depth, type = memory_.pointer(type + inspect::kTypeBase)) {
    const std::string_view name = type_at(type).name;
    if (name.substr(name.rfind('.') + 1) == class_name) return true;
  }
  return false;
}

std::string Objects::text(Address object) {
  if (has_flag(object, kIsBytes)) return inspect::python_bytes(as_object(object), MemoryHandle{&memory_});
  return has_flag(object, kIsText) ? inspect::python_text(frame_layout_, as_object(object), MemoryHandle{&memory_})
                                   : "";
}

// Ranks, tags and ports fit into one digit of 30 bits.
std::optional<std::int64_t> Objects::integer(Address object) {
  if (!has_flag(object, kIsInteger)) return std::nullopt;
  const auto size = memory_.read<std::uint64_t>(object + kObjectHead);
  const std::int64_t digit = memory_.read<std::uint32_t>(object + kObjectHead + sizeof size) & ((1U << 30U) - 1);
  if (layout_.minor_version >= 12)
    return size >> 3U > 1 ? std::nullopt : std::optional((1 - static_cast<std::int64_t>(size & 3U)) * digit);
  return size + 1 > 2 ? std::nullopt : std::optional(static_cast<std::int64_t>(size) * digit);
}

std::vector<Address> Objects::elements(Address list_or_tuple) {
  const bool is_list = has_flag(list_or_tuple, kIsList);
  const auto count = memory_.read<std::uint64_t>(list_or_tuple + inspect::kListLength);
  if ((!is_list && !has_flag(list_or_tuple, kIsTuple)) || count > kMaxElements) return {};
  const std::size_t hash_of_tuple = layout_.minor_version >= 14 ? sizeof(Address) : 0;
  const Address first = list_or_tuple + inspect::kListItems;
  std::vector<Address> found(count);
  memory_.copy(found.data(), is_list ? memory_.pointer(first) : first + hash_of_tuple, count * sizeof(Address));
  return found;
}

// The entries follow a hash table of indices. Instances of one class share their keys, and keep `values` apart.
std::vector<Item> Objects::read_table(Address keys, Address values) {
  const bool is_old = layout_.minor_version <= 10;
  const auto count = memory_.read<std::uint64_t>(keys + (is_old ? 32 : 24));
  const auto power_of_two_at = [&](Address exponent) {
    return std::uint64_t{1} << (memory_.read<std::uint8_t>(exponent) & 31U);
  };
  const std::uint64_t slots = is_old ? memory_.read<std::uint64_t>(keys + 8) : power_of_two_at(keys + 8);
  const Address first = is_old ? keys + 40 +
                                     (slots * (slots <= 0xff     ? 1
                                               : slots <= 0xffff ? 2
                                                                 : 4))
                               : keys + 32 + power_of_two_at(keys + 9);
  const std::size_t words = is_old || !memory_.flag(keys + 10) ? 3 : 2;  // the first of three is the hash
  if (count > std::min(slots, kMaxElements)) return {};  // as when the dict has been freed, and its keys overwritten
  std::uint64_t capacity = count;
  if (values != 0 && layout_.minor_version >= 13) {
    capacity = std::min<std::uint64_t>(count, memory_.read<std::uint8_t>(values));
    values += sizeof(Address);
  }
  std::vector<Address> entries(capacity * words);
  memory_.copy(entries.data(), first, entries.size() * sizeof(Address));
  std::vector<Item> found;
  for (std::size_t index = 0; index < capacity; ++index) {
    const std::size_t last = ((index + 1) * words) - 1;
    const Address value = values == 0 ? entries[last] : memory_.pointer(values + (index * sizeof(Address)));
    if (value != 0) found.push_back({entries[last - 1], value});
  }
  return found;
}

std::vector<Item> Objects::items(Address dict) {
  constexpr std::size_t kDictKeys = 32;
  constexpr std::size_t kDictValues = 40;
  return is_dict(dict) ? read_table(memory_.pointer(dict + kDictKeys), memory_.pointer(dict + kDictValues))
                       : std::vector<Item>();
}

// From 3.11 on, an instance has only an array of values until someone asks for its __dict__.
std::vector<Item> Objects::attributes(Address object) {
  constexpr std::size_t kTypeBasicSize = 32;
  constexpr std::size_t kTypeDictOffset = 288;
  const Address type = memory_.pointer(object + inspect::kObjectType);
  if (layout_.minor_version <= 10 || !has_flag(object, kManagedDict)) {
    const auto offset = memory_.read<std::int64_t>(type + kTypeDictOffset);
    return offset > 0 && !type_at(type).name.empty() ? items(memory_.pointer(object + offset)) : std::vector<Item>();
  }
  const Address dict = memory_.pointer(object - 24);
  if (dict != 0 && dict % 2 == 0) return items(dict);
  const Address values = layout_.minor_version == 11       ? memory_.pointer(object - 32)
                         : layout_.minor_version == 12     ? dict + (dict % 2)
                         : has_flag(object, kInlineValues) ? object + memory_.pointer(type + kTypeBasicSize)
                                                           : 0;
  return values == 0 ? std::vector<Item>() : read_table(memory_.pointer(type + layout_.type_shared_keys), values);
}

Address Objects::find(const std::vector<Item>& items, std::string_view key) {
  const auto found = std::ranges::find_if(items, [&](const Item& item) {
    return memory_.read<std::size_t>(item.key + inspect::kTextLength) == key.size() && text(item.key) == key;
  });
  return found == items.end() ? 0 : found->value;
}

// With several C++ bases, or a large holder, it points to an array instead.
Address Objects::bound_object(Address object) {
  constexpr std::size_t kInstanceFlags = 48;
  constexpr unsigned kSimpleLayout = 2;
  if (!is_a(object, "pybind11_object")) return 0;
  const Address first = memory_.pointer(object + kObjectHead);
  return (memory_.read<std::uint8_t>(object + kInstanceFlags) & kSimpleLayout) != 0 ? first : memory_.pointer(first);
}

}  // namespace whyhang::attach
