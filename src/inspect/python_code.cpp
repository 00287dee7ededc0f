#include "inspect/python_code.h"

namespace whyhang::inspect {

std::vector<trace::JumpEntry> decode_jumps(const Opcodes& opcodes, Bytes code, Bytes exception_table,
                                           const LineTable& lines) {
  if (code.size() > kLongestCode || exception_table.size() > kLongestCode) return {};
  const std::uint32_t step = lines.minor_version == 9 ? 1 : kCodeUnitBytes;
  std::vector<trace::JumpEntry> jumps;
  for (std::uint32_t offset = 0, next = 0, argument = 0; offset + 1 < code.size(); offset = next) {
    const Opcode& opcode = opcodes[code[offset]];
    if (opcode.role == Opcode::Role::unknown) return {};
    next = offset + ((1 + opcode.caches) * kCodeUnitBytes);
    argument = (argument << 8U) | code[offset + 1];
    if (opcode.role == Opcode::Role::jumps) {
      const std::uint32_t distance = argument * step;
      jumps.push_back(
          {.offset = offset,
           .end = next,
           .target = opcode.kind == trace::JumpKind::yields ? next
                     : opcode.direction == 0                ? distance
                     : opcode.direction > 0                 ? next + distance
                                                            : next - distance,
           .line = opcode.kind == trace::JumpKind::conditional ? lines.line_at(static_cast<int>(offset)) : 0,
           .kind = opcode.kind});
    }
    if (opcode.role != Opcode::Role::extends_argument) argument = 0;
  }
  for_each_handler(exception_table, [&](const trace::JumpEntry& handler) { jumps.push_back(handler); });
  for (trace::JumpEntry& jump : jumps) {
    // Where there are tables, the first instruction of a handler has no line.
    const std::uint32_t start = jump.target + (exception_table.empty() ? 0 : kCodeUnitBytes);
    if (jump.kind == trace::JumpKind::handler) jump.line = lines.line_at(static_cast<int>(start));
  }
  return jumps;
}

std::uint32_t start_of_instruction_at(const Opcodes& opcodes, Bytes code, int offset) {
  std::uint32_t start = 0;
  for (std::uint32_t next = 0; next < code.size();) {
    const Opcode& opcode = opcodes[code[next]];
    next += (1 + opcode.caches) * kCodeUnitBytes;
    if (opcode.role == Opcode::Role::extends_argument) continue;
    if (static_cast<int>(next) > offset) break;
    start = next;
  }
  return start;
}

}  // namespace whyhang::inspect
