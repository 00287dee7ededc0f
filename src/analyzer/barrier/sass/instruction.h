// One machine instruction, parsed from the text that nvdisasm prints. Any text is taken; what is not known is `other`.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "analyzer/barrier/sass/disassembly.h"

namespace whyhang::barrier {

// All four kinds of register are numbered in one row: R, UR, P and UP.
using Slot = std::uint16_t;
inline constexpr Slot kFirstUniform = 256;
inline constexpr Slot kFirstPredicate = 512;
inline constexpr Slot kFirstUniformPredicate = 520;
inline constexpr Slot kBarrierResult = 528;  // where BAR.RED leaves it
inline constexpr Slot kConstantSlot = 529;   // RZ, URZ, PT and UPT

struct SassOperand {
  enum class Kind : std::uint8_t { other, reg, predicate, integer, real, constant, address };

  Kind kind{};
  bool is_negated = false;
  bool is_inverted = false;
  bool is_absolute = false;
  bool is_wide = false;    // the register of an address is a pair
  std::uint8_t scale = 1;  // of that register
  std::uint8_t bank = 0;   // of a constant
  Slot slot = kConstantSlot;
  Slot uniform_slot = kConstantSlot;  // that an address or a constant adds
  std::uint64_t bits = 0;             // of an integer, an offset or a double
  std::string_view text;              // after a register's dot, or else all
};

struct SassInstruction {
  static constexpr std::size_t kMaxOperands = 9;

  SassInstruction() = default;
  // `offset` is where it is in its section.
  SassInstruction(const SassLine& line, std::uint32_t offset);

  bool has(std::string_view modifier) const;
  std::span<const SassOperand> all() const { return {operands.data(), count}; }
  // The operands other than predicates, and the predicates. One that is missing reads as zero or as true.
  const SassOperand& value(std::size_t index) const;
  const SassOperand& predicate(std::size_t index) const;
  std::size_t value_count() const;
  std::size_t predicates_before(std::size_t value_index) const;
  // Of a branch.
  std::uint64_t target() const { return count == 0 ? ~0ULL : operands[count - 1].bits + shift; }

  std::string_view name;
  std::string_view modifiers;  // ".E.64"
  SassOperand guard{.kind = SassOperand::Kind::predicate};
  std::array<SassOperand, kMaxOperands> operands;
  std::size_t count = 0;
  std::uint64_t shift = 0;  // from where it was disassembled to where it is
};

// Removes the first line from the text.
std::string_view take_line(std::string_view& text);
// Of a line such as `/*0010*/  @P0 EXIT ;`.
std::optional<SassLine> parse_listed_instruction(std::string_view line);

}  // namespace whyhang::barrier
