#include "mutations.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <cstring>

namespace whyhang::fuzz {
namespace {

// Small, or next to a power of two.
std::uint64_t edge_value(std::minstd_rand& random) {
  constexpr std::array<unsigned, 14> kBits{5, 6, 8, 10, 16, 20, 24, 31, 31, 32, 32, 40, 63, 63};
  if (random() % 2 == 0) return (random() % 10) - 1;
  return (1ULL << kBits[random() % kBits.size()]) - (random() % 2);
}

// Most of a trace is zeros that nothing reads.
std::size_t place_near_data(const std::string& bytes, std::minstd_rand& random) {
  std::size_t place = 0;
  for (int tries = 0; tries < 20; ++tries) {
    place = random() % bytes.size();
    if (bytes.find_first_not_of('\0', place - std::min<std::size_t>(place, 12)) <= place + 12) break;
  }
  return place;
}

struct Span {
  std::size_t start;
  std::size_t size;
};

// The run of such letters at a random place, or after it.
template <typename Belongs>
Span run_of(const std::string& text, std::minstd_rand& random, const Belongs& belongs) {
  auto start = std::find_if(text.begin() + static_cast<std::ptrdiff_t>(random() % text.size()), text.end(), belongs);
  while (start != text.begin() && belongs(start[-1])) --start;
  return {static_cast<std::size_t>(start - text.begin()),
          static_cast<std::size_t>(std::find_if_not(start, text.end(), belongs) - start)};
}

}  // namespace

void mutate_words(std::string& bytes, std::minstd_rand& random) {
  const std::size_t width = std::size_t{1} << (random() % 4);
  if (bytes.size() < 2 * width) return;
  const auto field = [&] {
    return &bytes[std::min(place_near_data(bytes, random), bytes.size() - width) / width * width];
  };
  char* const changed = field();
  std::uint64_t value = 0;
  switch (random() % 3) {
    case 0: value = edge_value(random); break;
    case 1: std::memcpy(&value, field(), width); break;
    default: std::memcpy(&value, changed, width); value += (random() % 9) - 4;
  }
  std::memcpy(changed, &value, width);
}

void mutate_text(std::string& text, std::minstd_rand& random) {
  if (text.empty()) return;
  const auto number = [&] { return run_of(text, random, [](unsigned char letter) { return std::isdigit(letter); }); };
  const auto word = [&] { return run_of(text, random, [](unsigned char letter) { return std::isalnum(letter); }); };
  const auto line = [&] { return run_of(text, random, [](char letter) { return letter != '\n'; }); };
  const auto copy = [&](Span span) { return text.substr(span.start, span.size); };
  const auto replace = [&](Span span, const std::string& other) { text.replace(span.start, span.size, other); };
  switch (random() % 6) {
    case 0: replace(number(), std::to_string(static_cast<std::int64_t>(edge_value(random)))); break;
    case 1: replace(number(), copy(number())); break;
    case 2: replace(word(), copy(word())); break;
    case 3: replace(word(), ""); break;
    case 4: replace({line().start, 0}, copy(line()) + "\n"); break;
    default: replace(line(), "");
  }
}

}  // namespace whyhang::fuzz
