#include "attach/torch/native_objects.h"

#include <algorithm>
#include <charconv>

namespace whyhang::attach {
namespace {

constexpr std::size_t kWord = sizeof(Address);
constexpr std::uint64_t kLongestContainer = 1 << 20;

}  // namespace

const TorchLayout* layout_of_version([[maybe_unused]] const std::string& version) {
#ifdef __x86_64__
  int minor = 0;
  if (version.starts_with("2.")) std::from_chars(&version[2], &version[version.size()], minor);
  const auto* found = std::ranges::find(kTorchLayouts, minor, &TorchLayout::minor_version);
  if (found != kTorchLayouts.end()) return found;
#endif
  return nullptr;
}

// The word before a table of virtual functions points to the type_info, whose second word is the name.
std::string NativeObjects::class_of(Address object) {
  return memory_.c_string(memory_.pointer(memory_.pointer(memory_.pointer(object) - kWord) + kWord));
}

std::string NativeObjects::text(Address string) {
  constexpr std::uint64_t kLongestString = 4096;
  const Address letters = memory_.pointer(string);
  const auto length = memory_.read<std::uint64_t>(layout_.has_old_strings ? letters - (3 * kWord) : string + kWord);
  expect(letters != 0 && length <= kLongestString && !memory_.flag(letters + length));
  return memory_.bytes(letters, length);
}

std::vector<Address> NativeObjects::in_vector(Address vector, std::size_t element_bytes) {
  const auto [first, last, limit] = memory_.read<std::array<Address, 3>>(vector);
  expect(first <= last && last <= limit && (last - first) % element_bytes == 0 &&
         (last - first) / element_bytes <= kLongestContainer);
  memory_.spend((last - first) / element_bytes * kWord);
  std::vector<Address> elements;
  for (Address element = first; element < last; element += element_bytes) elements.push_back(element);
  return elements;
}

std::vector<Address> NativeObjects::in_list(Address list) {
  std::vector<Address> elements;
  for (Address previous = list, node = memory_.pointer(list); node != list;
       previous = std::exchange(node, memory_.pointer(node))) {
    expect(elements.size() < kLongestContainer && memory_.pointer(node + kWord) == previous);
    elements.push_back(node + (2 * kWord));
  }
  return elements;
}

// A node is its colour, its parent, its two children and the element.
std::vector<Address> NativeObjects::in_map(Address map) {
  const auto count = memory_.read<std::uint64_t>(map + (5 * kWord));
  expect(count <= kLongestContainer);
  std::vector<Address> elements;
  for (std::vector<Address> nodes{memory_.pointer(map + (2 * kWord))}; !nodes.empty();) {
    const Address node = nodes.back();
    nodes.pop_back();
    if (node == 0) continue;
    expect(elements.size() < count);
    elements.push_back(node + (4 * kWord));
    nodes.insert(nodes.end(), {memory_.pointer(node + (3 * kWord)), memory_.pointer(node + (2 * kWord))});
  }
  expect(elements.size() == count);
  return elements;
}

std::vector<Address> NativeObjects::in_hash_table(Address table) {
  const auto count = memory_.read<std::uint64_t>(table + (3 * kWord));
  expect(count <= kLongestContainer);
  std::vector<Address> elements;
  for (Address node = memory_.pointer(table + (2 * kWord)); node != 0; node = memory_.pointer(node)) {
    expect(elements.size() < count);
    elements.push_back(node + kWord);
  }
  expect(elements.size() == count);
  return elements;
}

std::vector<std::uint64_t> NativeObjects::words_at(Address first, std::uint64_t count) {
  expect(count <= kLongestContainer);
  std::vector<std::uint64_t> words(count);
  memory_.copy(words.data(), first, count * kWord);
  return words;
}

std::vector<std::uint64_t> NativeObjects::words_of_vector(Address vector) {
  return words_at(memory_.pointer(vector), in_vector(vector, kWord).size());
}

std::vector<std::uint64_t> NativeObjects::words_of_small_vector(Address vector) {
  const auto [count, capacity] = memory_.read<std::array<std::uint32_t, 2>>(vector + kWord);
  expect(count <= capacity);
  return words_at(memory_.pointer(vector), count);
}

// An iterator is its element, the two ends of its block, and its place in the array of blocks.
std::vector<std::uint64_t> NativeObjects::words_of_deque(Address deque) {
  constexpr Address kBlockBytes = 512;
  auto [element, first, last, block] = memory_.read<std::array<Address, 4>>(deque + (2 * kWord));
  const Address end = memory_.pointer(deque + (6 * kWord));
  std::vector<std::uint64_t> words;
  while (true) {
    expect(last - first == kBlockBytes && first <= element && element < last && words.size() < kLongestContainer);
    if (element == end) return words;
    words.push_back(memory_.pointer(element));
    element += kWord;
    if (element != last) continue;
    block += kWord;
    element = first = memory_.pointer(block);
    last = first + kBlockBytes;
  }
}

}  // namespace whyhang::attach
