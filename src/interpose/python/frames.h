// Reads Python's frames without the GIL. A thread's own are safe to read directly, because only it changes them and
// they keep their code objects alive. Another thread's may be freed at any moment, so those are read through the
// kernel.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string>

#include "interpose/python/layouts.h"
#include "trace/hash.h"

namespace whyhang::interpose {

// Null without Python, or with one whose layout is unknown.
const PythonLayout* python_layout();
// The calling thread's PyThreadState; null also in a thread that has run no Python.
const char* python_thread();
bool is_only_python_thread();

struct OwnMemory {
  static void copy(void* to, const char* from, std::size_t bytes) { std::memcpy(to, from, bytes); }
};

template <typename T, typename Memory = OwnMemory>
T python_field(const char* object, std::size_t offset) {
  T value;
  Memory::copy(static_cast<void*>(&value), object + offset, sizeof value);
  return value;
}

// In a frame, from 3.14 on, the low bits are tags.
template <typename Memory = OwnMemory>
const char* python_pointer(const char* object, std::size_t offset) {
  return reinterpret_cast<const char*>(python_field<std::uintptr_t, Memory>(object, offset) & ~std::uintptr_t{7});
}

inline const char* type_name_of(const char* object) {
  return python_field<const char*>(python_pointer(object, kObjectType), kTypeName);
}

// `units` are code points of `width` bytes each.
std::string to_utf8(const std::string& units, unsigned width);
std::uint32_t line_in_table(int minor_version, const std::string& table, int first_line, int offset);

// An instruction of a code object.
template <typename Memory>
struct BasicPythonLine {
  const PythonLayout* layout;
  const char* code;
  int offset;

  // Code objects are freed and their addresses reused, so these mix in what tells one from its successor.
  std::uint64_t code_key() const {
    return trace::Hash()
        .add_address(code)
        .add(field<std::uintptr_t>(code, layout->code_file) + field<unsigned>(code, layout->code_first_line))
        .add(field<std::uintptr_t>(code, layout->code_file + sizeof(void*)))
        .value();
  }
  std::uint64_t line_key() const { return trace::Hash().add(code_key()).add(offset).value(); }
  // What line_key() covers, in two steps.
  void add_to(trace::Hash& hash) const {
    constexpr unsigned kAddressBits = 47;
    hash.add(reinterpret_cast<std::uintptr_t>(code) ^ std::rotl<std::uint64_t>(offset, kAddressBits));
    hash.add(field<std::uintptr_t>(code, layout->code_file) + field<unsigned>(code, layout->code_first_line) +
             std::rotl(field<std::uint64_t>(code, layout->code_file + sizeof(void*)), kAddressBits / 2));
  }

  std::string file() const { return text(layout->code_file); }
  std::string function() const { return text(layout->code_file + sizeof(void*)); }
  std::uint32_t line() const {
    constexpr std::size_t kLongestTable = 1 << 22;
    const char* table = field<const char*>(code, layout->code_lines);
    const std::size_t length = std::min(field<std::size_t>(table, kBytesLength), kLongestTable);
    return line_in_table(layout->minor_version, bytes(table + kBytesContent, length),
                         field<int>(code, layout->code_first_line), offset);
  }

 private:
  template <typename T>
  static T field(const char* object, std::size_t place) {
    return python_field<T, Memory>(object, place);
  }
  static std::string bytes(const char* from, std::size_t count) {
    std::string copy(count, '\0');
    Memory::copy(copy.data(), from, count);
    return copy;
  }
  std::string text(std::size_t place) const {
    constexpr std::size_t kLongestText = 4096;
    const char* object = field<const char*>(code, place);
    const auto state = field<unsigned>(object, kTextState);
    const std::size_t length = std::min(field<std::size_t>(object, kTextLength), kLongestText);
    const unsigned width = (state >> 2U) & 7U;
    if ((state & kTextCompactBit) == 0 || width == 0 || width > 4) return {};
    if ((state & kTextAsciiBit) != 0) return bytes(object + layout->ascii_text, length);
    return to_utf8(bytes(object + layout->compact_text, length * width), width);
  }
};

template <typename Memory>
class BasicPythonFrame {
 public:
  // None for a null thread.
  static BasicPythonFrame innermost_of(const char* thread) {
    if (thread == nullptr) return {nullptr, nullptr};
    const PythonLayout* layout = python_layout();
    const char* frame = python_pointer<Memory>(thread, layout->thread_frame);
    if (frame != nullptr && layout->cframe_frame != kAbsent)
      frame = python_pointer<Memory>(frame, layout->cframe_frame);
    return {layout, frame};
  }

  explicit operator bool() const { return frame_ != nullptr; }
  BasicPythonFrame caller() const { return {layout_, python_pointer<Memory>(frame_, layout_->frame_previous)}; }

  BasicPythonLine<Memory> place() const {
    const char* code = python_pointer<Memory>(frame_, layout_->frame_code);
    if (layout_->code_instructions == kAbsent) {
      const int index = python_field<int, Memory>(frame_, layout_->frame_instruction);
      return {layout_, code, layout_->minor_version == 9 ? index : index * 2};
    }
    const char* instruction = python_field<const char*, Memory>(frame_, layout_->frame_instruction);
    return {layout_, code, static_cast<int>(instruction - (code + layout_->code_instructions))};
  }

  // Or the cell that holds it, if an inner function uses it.
  const char* first_argument() const { return python_pointer<Memory>(frame_, layout_->frame_locals); }

 private:
  BasicPythonFrame(const PythonLayout* layout, const char* frame) : layout_(layout), frame_(frame) {
    constexpr int kMaxInternalFrames = 8;  // freed memory may point at itself
    for (int skipped = 0; frame_ != nullptr && layout_->frame_owner != kAbsent &&
                          python_field<unsigned char, Memory>(frame_, layout_->frame_owner) >= kFirstInternalOwner;
         ++skipped) {
      frame_ = skipped == kMaxInternalFrames ? nullptr : python_pointer<Memory>(frame_, layout_->frame_previous);
    }
  }

  const PythonLayout* layout_;
  const char* frame_;
};

using PythonLine = BasicPythonLine<OwnMemory>;
using PythonFrame = BasicPythonFrame<OwnMemory>;

}  // namespace whyhang::interpose
