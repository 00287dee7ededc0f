// Each target takes an input as far as a command would. Any exception that leaves one is a finding.
#pragma once

#include <span>
#include <string_view>

namespace whyhang::fuzz {

// Between the files of an input that has several. seeds.py writes the same.
inline constexpr std::string_view kNextFile = "\n=next=\n";

enum class Shape : unsigned char { words, text };

struct Target {
  std::string_view name;
  void (*run)(std::string_view input);
  Shape shape;
};

std::span<const Target> all_targets();

}  // namespace whyhang::fuzz
