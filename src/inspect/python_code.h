// The control flow of a Python code object, from its instructions. Names and constants are not read.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "inspect/python_frames.h"
#include "trace/entries.h"

namespace whyhang::inspect {

using Bytes = std::span<const std::uint8_t>;

inline constexpr std::uint32_t kCodeUnitBytes = 2;
inline constexpr std::size_t kLongestCode = 1 << 17;

struct Opcode {
  enum class Role : std::uint8_t { unknown, plain, extends_argument, jumps };

  Role role;
  trace::JumpKind kind;
  std::int8_t direction;  // from the next instruction; zero where the argument counts from the start
  std::uint8_t caches;    // code units behind the instruction that are none
};
using Opcodes = std::array<Opcode, 256>;

inline bool has_exception_tables(const PythonLayout& layout) { return layout.code_instructions != kAbsent; }

// An entry is four numbers: start, length, target and depth. Each has six bits in a byte, the highest first.
template <typename Visit>
void for_each_handler(Bytes table, const Visit& visit) {
  for (std::size_t next = 0; next < table.size();) {
    std::array<std::uint32_t, 4> numbers{};
    for (std::uint32_t& number : numbers) {
      for (bool has_more = true; has_more && next < table.size(); ++next) {
        number = (number << 6U) | (table[next] & 63U);
        has_more = (table[next] & 64U) != 0;
      }
    }
    visit(trace::JumpEntry{.offset = numbers[0] * kCodeUnitBytes,
                           .end = (numbers[0] + numbers[1]) * kCodeUnitBytes,
                           .target = numbers[2] * kCodeUnitBytes,
                           .kind = trace::JumpKind::handler});
  }
}

// Empty if an instruction is unknown.
std::vector<trace::JumpEntry> decode_jumps(const Opcodes& opcodes, Bytes code, Bytes exception_table,
                                           const LineTable& lines);

// A frame may point anywhere within its instruction, depending on how Python has specialized that.
std::uint32_t start_of_instruction_at(const Opcodes& opcodes, Bytes code, int offset);

}  // namespace whyhang::inspect
