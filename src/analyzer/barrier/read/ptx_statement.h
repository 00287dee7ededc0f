// One PTX instruction, with its operands resolved to registers.
#pragma once

#include <algorithm>
#include <span>

#include "analyzer/barrier/ir/builder.h"
#include "analyzer/barrier/read/ptx_lexer.h"

namespace whyhang::barrier {

struct PtxStatement {
  // `{a, b}`, `a|p` and `[image, {x, y}]` have several elements.
  struct Operand {
    std::size_t first = 0;
    std::size_t count = 0;
    bool is_address = false;
  };

  // Splits `ld.param.u32` and forgets the last statement's operands.
  void start(std::string_view mnemonic);

  bool has(std::string_view modifier) const { return std::ranges::find(modifiers, modifier) != modifiers.end(); }
  PtxType type(std::size_t index = 0) const { return index < types.size() ? types[index] : PtxType{'x', 32}; }

  std::span<const Reg> elements_of(std::size_t index) const {
    if (index >= operands.size()) return {};
    return std::span(elements).subspan(operands[index].first, operands[index].count);
  }

  Reg operator[](std::size_t index) const {
    return index < operands.size() ? elements[operands[index].first] : kUndefined;
  }

  std::string_view whole_mnemonic;
  std::string_view name;
  std::vector<std::string_view> modifiers;  // other than types
  std::vector<PtxType> types;
  std::vector<Operand> operands;
  std::vector<Reg> elements;
};

// What `.add`, `.max` or `.and` means for the statement's type; Op::opaque if it is not modelled.
Op combining_op_of(const PtxStatement& statement);

// Which of kLess, kEqual, kGreater and kUnordered a name such as `le` stands for.
std::uint32_t relations_of(std::string_view comparison);

// Returns whether the statement is one.
bool lower_ptx_memory_access(Builder& builder, const PtxStatement& statement);
bool is_ptx_sync(const PtxStatement& statement);
void lower_ptx_sync(Builder& builder, const PtxStatement& statement, PlaceId place);
bool is_ptx_async(const PtxStatement& statement);
void lower_ptx_async(Builder& builder, const PtxStatement& statement, PlaceId place);
// Takes any statement. The results of one that it does not know are opaque.
void lower_ptx_arithmetic(Builder& builder, const PtxStatement& statement);

}  // namespace whyhang::barrier
