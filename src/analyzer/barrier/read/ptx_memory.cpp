// Lowers PTX loads, stores and atomics.

#include "analyzer/barrier/read/ptx_statement.h"

namespace whyhang::barrier {
namespace {

// `.param` is left open: it is the kernel's arguments in a kernel, and a variable of the caller in a function.
Space state_space_of(const PtxStatement& statement) {
  if (statement.has("global") || statement.has("const")) return Space::global;
  if (statement.has("shared")) return Space::shared;
  return statement.has("local") ? Space::local : Space::any;
}

unsigned access_width_of(const PtxStatement& statement) { return std::clamp(statement.type().bits, 8U, 64U); }

void lower_ptx_load(Builder& builder, const PtxStatement& statement) {
  const PtxType type = statement.type();
  const unsigned width = access_width_of(statement);
  // One of the destinations may be the register that holds the address.
  const Reg base = statement.elements_of(0).size() > 1 ? builder.emit(Op::copy, 64, statement[1]) : statement[1];
  const bool is_volatile =
      statement.has("volatile") || statement.has("acquire") || statement.has("relaxed") || statement.has("cv");
  const std::uint32_t flags = (type.kind == 'f' ? kRealLoad : 0) | (is_volatile ? kVolatileLoad : 0);
  std::uint64_t offset = 0;
  for (const Reg target : statement.elements_of(0)) {
    const Reg value = builder.load(builder.offset(base, offset), width, flags, state_space_of(statement));
    builder.assign(target, type.kind == 's' && width < 64 ? builder.emit(Op::sign_extend, width, value) : value);
    offset += type.bits / 8;
  }
}

void lower_ptx_store(Builder& builder, const PtxStatement& statement) {
  std::uint64_t offset = 0;
  for (const Reg value : statement.elements_of(1)) {
    builder.store(builder.offset(statement[0], offset), value, access_width_of(statement), state_space_of(statement));
    offset += statement.type().bits / 8;
  }
}

void lower_ptx_atomic(Builder& builder, const PtxStatement& statement) {
  const std::size_t address = statement.name == "atom" ? 1 : 0;
  const bool swaps_if_equal = statement.has("cas");
  const Op combine = swaps_if_equal ? Op::select : statement.has("exch") ? Op::copy : combining_op_of(statement);
  const Reg old = builder.atomic(combine, access_width_of(statement), statement[address],
                                 statement[address + (swaps_if_equal ? 2 : 1)],
                                 swaps_if_equal ? statement[address + 1] : kUndefined, state_space_of(statement));
  if (address == 0) return;
  for (const Reg target : statement.elements_of(0)) builder.assign(target, old);
}

}  // namespace

bool lower_ptx_memory_access(Builder& builder, const PtxStatement& statement) {
  const std::string_view name = statement.name;
  if (name == "ld" || name == "ldu") {
    lower_ptx_load(builder, statement);
  } else if (name == "st") {
    lower_ptx_store(builder, statement);
  } else if (name == "atom" || name == "red") {
    lower_ptx_atomic(builder, statement);
  } else if (name == "cp" && (statement.has("ca") || statement.has("cg"))) {
    builder.emit(Op::copy_memory, 64, statement[0], statement[1], statement[2]);
  } else {
    return false;
  }
  return true;
}

}  // namespace whyhang::barrier
