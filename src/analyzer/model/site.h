#pragma once

#include <cstdint>
#include <string_view>
#include <tuple>
#include <vector>

#include "trace/entries.h"

namespace whyhang {

inline std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// See trace::JumpEntry.
struct Jump {
  std::uint32_t offset = 0;
  std::uint32_t end = 0;
  std::uint32_t target = 0;
  std::uint32_t line = 0;
  trace::JumpKind kind{};

  auto operator<=>(const Jump&) const = default;
};
using Jumps = std::vector<Jump>;

// A frame of any Python code, at one instruction.
struct CodeFrame {
  std::string_view file;
  std::string_view function;
  const Jumps* jumps = nullptr;
  std::uint32_t line = 0;
  std::uint32_t offset = 0;
  trace::FrameKind kind{};

  bool runs_code_of(const CodeFrame& other) const {
    return jumps == other.jumps && function == other.function && file == other.file;
  }
  bool stands_like(const CodeFrame& other) const { return offset == other.offset && runs_code_of(other); }
};
// From the outermost, and never empty. A Job holds each once, so pointers compare across ranks.
using CodeStack = std::vector<CodeFrame>;

// A frame of the user's code. A Job holds each once, so pointers compare across ranks. Null is "unknown".
struct Site {
  std::string_view file;
  std::string_view function;
  std::uint32_t line = 0;
  const Site* caller = nullptr;
  // Of the first trace that has them. Several instructions of a line are one site.
  mutable const Jumps* jumps = nullptr;
  mutable std::uint32_t offset = 0;

  bool operator<(const Site& other) const {
    return std::tie(file, function, line, caller) < std::tie(other.file, other.function, other.line, other.caller);
  }
};

}  // namespace whyhang
