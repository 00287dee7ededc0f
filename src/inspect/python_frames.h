// Reads Python's frames without the GIL. A `Memory` copies bytes from the process in which they are.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>

#include "inspect/python_layouts.h"
#include "trace/hash.h"

namespace whyhang::inspect {

struct OwnMemory {
  static void copy(void* to, const char* from, std::size_t bytes) { std::memcpy(to, from, bytes); }
};

// In another process, an object's address may be any number.
inline const char* after(const char* object, std::size_t offset) {
  return reinterpret_cast<const char*>(reinterpret_cast<std::uintptr_t>(object) + offset);
}

template <typename T, typename Memory = OwnMemory>
T python_field(const char* object, std::size_t offset, const Memory& memory = {}) {
  T value;
  memory.copy(static_cast<void*>(&value), after(object, offset), sizeof(T));  // NOLINT(bugprone-sizeof-expression)
  return value;
}

// In a frame, from 3.14 on, the low bits are tags.
template <typename Memory = OwnMemory>
const char* python_pointer(const char* object, std::size_t offset, const Memory& memory = {}) {
  return reinterpret_cast<const char*>(python_field<std::uintptr_t>(object, offset, memory) & ~std::uintptr_t{7});
}

// `units` are code points of `width` bytes each.
std::string to_utf8(const std::string& units, unsigned width);

template <typename Memory>
std::string copy_of_bytes(const char* from, std::size_t count, const Memory& memory) {
  std::string copy(count, '\0');
  memory.copy(copy.data(), from, count);
  return copy;
}

template <typename Memory>
std::string python_bytes(const char* object, const Memory& memory) {
  constexpr std::size_t kLongestBytes = 1 << 22;
  const auto length = python_field<std::size_t>(object, kBytesLength, memory);
  return copy_of_bytes(after(object, kBytesContent), std::min(length, kLongestBytes), memory);
}

template <typename Memory>
std::string python_text(const PythonLayout& layout, const char* object, const Memory& memory) {
  constexpr std::size_t kLongestText = 4096;
  const auto state = python_field<unsigned>(object, kTextState, memory);
  const std::size_t length = std::min(python_field<std::size_t>(object, kTextLength, memory), kLongestText);
  const unsigned width = (state >> 2U) & 7U;
  if ((state & kTextCompactBit) == 0 || width == 0 || width > 4) return {};
  if ((state & kTextAsciiBit) != 0) return copy_of_bytes(after(object, layout.ascii_text), length, memory);
  return to_utf8(copy_of_bytes(after(object, layout.compact_text), length * width, memory), width);
}

struct LineTable {
  int minor_version;
  std::string table;
  int first_line;

  std::uint32_t line_at(int offset) const;
};

// An instruction of a code object.
template <typename Memory>
struct BasicPythonLine {
  const PythonLayout* layout;
  const char* code;
  int offset;
  [[no_unique_address]] Memory memory{};

  // Code objects are freed and their addresses reused, so these mix in what tells one from its successor.
  std::uint64_t code_key() const {
    return trace::Hash()
        .add_address(code)
        .add(field<std::uintptr_t>(code, layout->code_file) + field<unsigned>(code, layout->code_first_line))
        .add(field<std::uintptr_t>(code, layout->code_file + sizeof(void*)))
        .value();
  }
  std::uint64_t line_key() const { return trace::Hash().add(code_key()).add(offset).value(); }

  std::string file() const { return python_text(*layout, field<const char*>(code, layout->code_file), memory); }
  std::string function() const {
    return python_text(*layout, field<const char*>(code, layout->code_file + sizeof(void*)), memory);
  }
  LineTable lines() const {
    return {layout->minor_version, python_bytes(field<const char*>(code, layout->code_lines), memory),
            field<int>(code, layout->code_first_line)};
  }
  std::uint32_t line() const { return lines().line_at(offset); }

 private:
  template <typename T>
  T field(const char* object, std::size_t place) const {
    return python_field<T>(object, place, memory);
  }
};

template <typename Memory>
class BasicPythonFrame {
 public:
  // None for a null thread.
  static BasicPythonFrame innermost_of(const PythonLayout* layout, const char* thread, const Memory& memory = {}) {
    const char* frame = thread == nullptr ? nullptr : python_pointer(thread, layout->thread_frame, memory);
    if (frame != nullptr && layout->cframe_frame != kAbsent)
      frame = python_pointer(frame, layout->cframe_frame, memory);
    return {layout, frame, memory};
  }

  explicit operator bool() const { return frame_ != nullptr; }
  const char* address() const { return frame_; }
  BasicPythonFrame caller() const { return {layout_, pointer(layout_->frame_previous), memory_}; }

  BasicPythonLine<Memory> place() const {
    const char* code = pointer(layout_->frame_code);
    if (layout_->code_instructions == kAbsent) {
      const auto index = python_field<unsigned>(frame_, layout_->frame_instruction, memory_);
      return {layout_, code, static_cast<int>(layout_->minor_version == 9 ? index : index * 2), memory_};
    }
    const auto instruction = python_field<std::uintptr_t>(frame_, layout_->frame_instruction, memory_);
    const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(code) + layout_->code_instructions;
    return {layout_, code, static_cast<int>(instruction - first), memory_};
  }

  // A hash of what line_key() covers, for this frame and so many of its callers. It runs at every call, so each frame
  // takes one step of the hash, and the layout is read once.
  std::uint64_t key_of_stack(int depth) const {
    const PythonLayout layout = *layout_;
    // Where a frame holds an index, the field after it is none of our business.
    const std::uint64_t instruction_bits = layout.code_instructions == kAbsent ? UINT32_MAX : UINT64_MAX;
    const std::size_t owner = layout.frame_owner == kAbsent ? 0 : layout.frame_owner;
    const unsigned first_internal = layout.frame_owner == kAbsent ? UINT32_MAX : kFirstInternalOwner;
    const auto word = [&](const char* object, std::size_t field) {
      return python_field<std::uint64_t>(object, field, memory_);
    };
    trace::Hash key;
    for (const char* frame = frame_; frame != nullptr && depth-- > 0;
         frame = python_field<const char*>(frame, layout.frame_previous, memory_)) {
      if (python_field<unsigned char>(frame, owner, memory_) >= first_internal) continue;
      const char* code = python_pointer(frame, layout.frame_code, memory_);
      const std::uint64_t names = word(code, layout.code_file) +
                                  python_field<unsigned>(code, layout.code_first_line, memory_) +
                                  std::rotl(word(code, layout.code_file + sizeof(void*)), 23);
      key.add(std::rotl(word(frame, layout.frame_instruction) & instruction_bits, 41) +
              reinterpret_cast<std::uintptr_t>(code) + (names * 0xff51afd7ed558ccdU));
    }
    return key.value();
  }

  // Or the cell that holds it, if an inner function uses it.
  const char* argument(std::size_t index) const { return pointer(layout_->frame_locals + (index * sizeof(void*))); }

 private:
  BasicPythonFrame(const PythonLayout* layout, const char* frame, const Memory& memory)
      : layout_(layout), frame_(frame), memory_(memory) {
    constexpr int kMaxInternalFrames = 8;  // freed memory may point at itself
    for (int skipped = 0; frame_ != nullptr && layout_->frame_owner != kAbsent &&
                          python_field<unsigned char>(frame_, layout_->frame_owner, memory_) >= kFirstInternalOwner;
         ++skipped) {
      frame_ = skipped == kMaxInternalFrames ? nullptr : pointer(layout_->frame_previous);
    }
  }
  const char* pointer(std::size_t field) const { return python_pointer(frame_, field, memory_); }

  const PythonLayout* layout_;
  const char* frame_;
  [[no_unique_address]] Memory memory_;
};

template <typename Memory>
BasicPythonLine<Memory> line_of_traceback(const PythonLayout* layout, const char* traceback, const Memory& memory) {
  const char* frame = python_pointer(traceback, kTracebackFrame, memory);
  if (layout->frame_object_frame != kAbsent) frame = python_pointer(frame, layout->frame_object_frame, memory);
  return {layout, python_pointer(frame, layout->frame_code, memory),
          python_field<int>(traceback, kTracebackInstruction, memory), memory};
}

}  // namespace whyhang::inspect
