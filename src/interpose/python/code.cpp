#include "interpose/python/code.h"

#include <atomic>
#include <span>
#include <vector>

#include "interpose/python/stack.h"
#include "interpose/recorder/table_space.h"
#include "interpose/recorder/thread_state.h"

namespace whyhang::interpose {
namespace {

constinit Opcodes known_opcodes{};
constinit std::atomic<bool> are_opcodes_known = false;

EntryCache<trace::Ref, 4096> jumps_by_code;

Bytes content_of(const char* bytes_object) {
  return {reinterpret_cast<const std::uint8_t*>(bytes_object + kBytesContent),
          python_field<std::size_t>(bytes_object, kBytesLength)};
}

Bytes instructions_of(const PythonLine& place) {
  if (!has_exception_tables(*place.layout)) return content_of(python_pointer(place.code, kCodeBytecode));
  return {reinterpret_cast<const std::uint8_t*>(place.code + place.layout->code_instructions),
          python_field<std::size_t>(place.code, kCodeUnits) * kCodeUnitBytes};
}

Bytes exception_table_of(const PythonLine& place) {
  return has_exception_tables(*place.layout) ? content_of(python_pointer(place.code, kCodeExceptionTable)) : Bytes();
}

bool is_under_handler(const PythonLine& place) {
  bool is_covered = false;
  const auto offset = static_cast<std::uint32_t>(place.offset);
  for_each_handler(exception_table_of(place), [&](const trace::JumpEntry& handler) {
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
  const std::vector<trace::JumpEntry> jumps =
      decode_jumps(known_opcodes, instructions_of(place), exception_table_of(place), place.lines());
  const bool is_kept = !jumps.empty() && make_room_for(writer, std::span(jumps).size_bytes());
  const trace::Ref entry = !is_kept ? 0 : writer.ref_of(writer.add_array<trace::JumpEntry>(jumps).data());
  jumps_by_code.set(place.code_key(), entry);
  return entry;
}

std::uint32_t start_of_instruction(const PythonLine& place) {
  return start_of_instruction_at(known_opcodes, instructions_of(place), place.offset);
}

bool is_raise_statement(const PythonLine& place) {
  const Bytes code = instructions_of(place);
  const auto offset = static_cast<std::size_t>(place.offset);
  return knows_opcodes() && offset < code.size() && known_opcodes[code[offset]].kind == trace::JumpKind::raises;
}

// Whoever started another thread may get its exception, as from a future.
bool may_catch_exceptions(trace::Writer& writer) {
  PythonFrame frame = innermost_frame_of(python_thread());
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
