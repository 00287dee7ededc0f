#include "interpose/python/code.h"

#include <atomic>
#include <span>
#include <vector>

#include "interpose/python/stack.h"
#include "interpose/recorder/table_space.h"
#include "interpose/recorder/thread_state.h"

namespace whyhang::interpose {
namespace {

using Bytes = std::span<const std::uint8_t>;

constexpr std::uint32_t kCodeUnitBytes = 2;
constexpr std::size_t kLongestCode = 1 << 17;

constinit Opcodes known_opcodes{};
constinit std::atomic<bool> are_opcodes_known = false;

EntryCache<trace::Ref, 4096> jumps_by_code;

Bytes content_of(const char* bytes_object) {
  return {reinterpret_cast<const std::uint8_t*>(bytes_object + kBytesContent),
          python_field<std::size_t>(bytes_object, kBytesLength)};
}

bool has_exception_tables(const PythonLayout& layout) { return layout.code_instructions != kAbsent; }

Bytes instructions_of(const PythonLine& place) {
  if (!has_exception_tables(*place.layout)) return content_of(python_pointer(place.code, kCodeBytecode));
  return {reinterpret_cast<const std::uint8_t*>(place.code + place.layout->code_instructions),
          python_field<std::size_t>(place.code, kCodeUnits) * kCodeUnitBytes};
}

// An entry is four numbers: start, length, target and depth. Each has six bits in a byte, the highest first.
template <typename Visit>
void for_each_handler(const PythonLine& place, const Visit& visit) {
  const Bytes table = content_of(python_pointer(place.code, kCodeExceptionTable));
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
std::vector<trace::JumpEntry> decode_jumps(const PythonLine& place) {
  const Bytes code = instructions_of(place);
  if (code.size() > kLongestCode) return {};
  const std::uint32_t step = place.layout->minor_version == 9 ? 1 : kCodeUnitBytes;
  std::vector<trace::JumpEntry> jumps;
  for (std::uint32_t offset = 0, next = 0, argument = 0; offset < code.size(); offset = next) {
    const Opcode& opcode = known_opcodes[code[offset]];
    if (opcode.role == Opcode::Role::unknown) return {};
    next = offset + ((1 + opcode.caches) * kCodeUnitBytes);
    argument = (argument << 8U) | code[offset + 1];
    if (opcode.role == Opcode::Role::jumps) {
      const std::uint32_t distance = argument * step;
      const PythonLine jump{place.layout, place.code, static_cast<int>(offset)};
      jumps.push_back({.offset = offset,
                       .end = next,
                       .target = opcode.kind == trace::JumpKind::yields ? next
                                 : opcode.direction == 0                ? distance
                                 : opcode.direction > 0                 ? next + distance
                                                                        : next - distance,
                       .line = opcode.kind == trace::JumpKind::conditional ? jump.line() : 0,
                       .kind = opcode.kind});
    }
    if (opcode.role != Opcode::Role::extends_argument) argument = 0;
  }
  if (has_exception_tables(*place.layout))
    for_each_handler(place, [&](const trace::JumpEntry& handler) { jumps.push_back(handler); });
  for (trace::JumpEntry& jump : jumps) {
    // Where there are tables, the first instruction of a handler has no line.
    const std::uint32_t start = jump.target + (has_exception_tables(*place.layout) ? kCodeUnitBytes : 0);
    if (jump.kind == trace::JumpKind::handler)
      jump.line = PythonLine{place.layout, place.code, static_cast<int>(start)}.line();
  }
  return jumps;
}

bool is_under_handler(const PythonLine& place) {
  bool is_covered = false;
  const auto offset = static_cast<std::uint32_t>(place.offset);
  for_each_handler(place, [&](const trace::JumpEntry& handler) {
    is_covered = is_covered || (handler.offset <= offset && offset < handler.end);
  });
  return is_covered;
}

}  // namespace

bool knows_opcodes() { return are_opcodes_known; }

void set_opcodes(const Opcodes& opcodes) {
  known_opcodes = opcodes;
  are_opcodes_known = true;
}

trace::Ref jumps_of(trace::Writer& writer, const PythonLine& place) {
  if (const trace::Ref* known = jumps_by_code.find(place.code_key())) return *known;
  if (!knows_opcodes()) return 0;
  const std::vector<trace::JumpEntry> jumps = decode_jumps(place);
  const bool is_kept = !jumps.empty() && make_room_for(writer, std::span(jumps).size_bytes());
  const trace::Ref entry = !is_kept ? 0 : writer.ref_of(writer.add_array<trace::JumpEntry>(jumps).data());
  jumps_by_code.set(place.code_key(), entry);
  return entry;
}

std::uint32_t start_of_instruction(const PythonLine& place) {
  const Bytes code = instructions_of(place);
  std::uint32_t start = 0;
  for (std::uint32_t offset = 0; offset < code.size();) {
    const Opcode& opcode = known_opcodes[code[offset]];
    offset += (1 + opcode.caches) * kCodeUnitBytes;
    if (opcode.role == Opcode::Role::extends_argument) continue;
    if (static_cast<int>(offset) > place.offset) break;
    start = offset;
  }
  return start;
}

bool is_raise_statement(const PythonLine& place) {
  const Bytes code = instructions_of(place);
  const auto offset = static_cast<std::size_t>(place.offset);
  return knows_opcodes() && offset < code.size() && known_opcodes[code[offset]].kind == trace::JumpKind::raises;
}

// Whoever started another thread may get its exception, as from a future.
bool may_catch_exceptions(trace::Writer& writer) {
  PythonFrame frame = PythonFrame::innermost_of(python_thread());
  const trace::ThreadEntry* thread = this_thread().entry;
  if (!frame || !has_exception_tables(*python_layout()) || thread == nullptr || thread->id != writer.header().pid)
    return true;
  for (; frame; frame = frame.caller()) {
    const PythonLine place = frame.place();
    if (kind_of(writer, place) != trace::FrameKind::framework && is_under_handler(place)) return true;
  }
  return false;
}

}  // namespace whyhang::interpose
