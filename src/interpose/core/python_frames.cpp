#include "interpose/core/python_frames.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "interpose/core/recorder.h"

namespace whyhang::interpose {
namespace {

template <typename T>
T field(const char* object, std::size_t offset) {
  T value;
  std::memcpy(static_cast<void*>(&value), object + offset, sizeof value);
  return value;
}

struct Interpreter {
  const PythonLayout* layout = nullptr;
  const char* (*this_thread)() = nullptr;
  int (*line_of)(const char* code, int offset) = nullptr;
};

Interpreter find_interpreter() {
  auto* get_version = reinterpret_cast<const char* (*)()>(dlsym(RTLD_DEFAULT, "Py_GetVersion"));
  if (get_version == nullptr) {
    dlerror();
    return {};
  }
  const std::string_view version = get_version();
  Interpreter python{nullptr, reinterpret_cast<const char* (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState")),
                     reinterpret_cast<int (*)(const char*, int)>(dlsym(RTLD_DEFAULT, "PyCode_Addr2Line"))};
  const auto* layout = std::ranges::find_if(kPythonLayouts, [&](const PythonLayout& row) {
    return version.starts_with("3." + std::to_string(row.minor_version) + ".");
  });
  const bool free_threaded = version.find("free-threading") != std::string_view::npos;
  if (layout != kPythonLayouts.end() && !free_threaded && python.this_thread != nullptr && python.line_of != nullptr) {
    python.layout = layout;
  } else {
    record_notice("call sites are not seen in Python " + std::string(version.substr(0, version.find(" ("))));
  }
  return python;
}

const Interpreter& interpreter() {
  static const Interpreter found = find_interpreter();
  return found;
}

const char* thread_state() { return interpreter().layout == nullptr ? nullptr : interpreter().this_thread(); }

void append_utf8(std::string& text, std::uint32_t point) {
  if (point >= 0xdc80 && point <= 0xdcff) {  // how Python keeps a byte of a path that was not UTF-8
    text += static_cast<char>(point & 0xffU);
    return;
  }
  unsigned trailing = (point >= 0x80 ? 1 : 0) + (point >= 0x800 ? 1 : 0) + (point >= 0x10000 ? 1 : 0);
  constexpr std::array<std::uint32_t, 4> kLead{0x00, 0xc0, 0xe0, 0xf0};
  text += static_cast<char>(kLead[trailing] | (point >> (6 * trailing)));
  while (trailing-- > 0) text += static_cast<char>(0x80U | ((point >> (6 * trailing)) & 0x3fU));
}

std::string read_text(const PythonLayout& layout, const char* object) {
  const auto state = field<unsigned>(object, kTextState);
  const auto length = field<std::size_t>(object, kTextLength);
  if ((state & kTextCompactBit) == 0) return {};
  if ((state & kTextAsciiBit) != 0) return {object + layout.ascii_text, length};
  const unsigned width = (state >> 2U) & 7U;
  std::string text;
  for (std::size_t index = 0; index < length; ++index) {
    std::uint32_t point = 0;
    std::memcpy(&point, object + layout.compact_text + (index * width), width);
    append_utf8(text, point);
  }
  return text;
}

}  // namespace

PythonFrame::PythonFrame(const PythonLayout* layout, const char* frame) : layout_(layout), frame_(frame) {
  while (frame_ != nullptr && layout_->frame_owner != kAbsent &&
         field<unsigned char>(frame_, layout_->frame_owner) >= kFirstInternalOwner) {
    frame_ = field<const char*>(frame_, layout_->frame_previous);
  }
}

PythonFrame PythonFrame::innermost() {
  const char* thread = thread_state();
  if (thread == nullptr) return {nullptr, nullptr};
  const PythonLayout* layout = interpreter().layout;
  const char* frame = field<const char*>(thread, layout->thread_frame);
  if (frame != nullptr && layout->cframe_frame != kAbsent) frame = field<const char*>(frame, layout->cframe_frame);
  return {layout, frame};
}

PythonFrame PythonFrame::caller() const { return {layout_, field<const char*>(frame_, layout_->frame_previous)}; }

// From 3.14 on the low bits are tags.
const char* PythonFrame::code() const {
  return reinterpret_cast<const char*>(field<std::uintptr_t>(frame_, layout_->frame_code) & ~std::uintptr_t{7});
}

int PythonFrame::instruction_offset() const {
  if (layout_->code_instructions == kAbsent) {
    return field<int>(frame_, layout_->frame_instruction) * (layout_->minor_version == 9 ? 1 : 2);
  }
  const char* instruction = field<const char*>(frame_, layout_->frame_instruction);
  return static_cast<int>(instruction - (code() + layout_->code_instructions));
}

std::uint64_t PythonFrame::code_key() const {
  return trace::Hash()
      .add_address(code())
      .add(field<std::uintptr_t>(code(), layout_->code_file) + field<unsigned>(code(), layout_->code_first_line))
      .add(field<std::uintptr_t>(code(), layout_->code_file + sizeof(void*)))
      .value();
}

std::uint64_t PythonFrame::line_key() const { return trace::Hash().add(code_key()).add(instruction_offset()).value(); }

std::string PythonFrame::file() const { return read_text(*layout_, field<const char*>(code(), layout_->code_file)); }

std::string PythonFrame::function() const {
  return read_text(*layout_, field<const char*>(code(), layout_->code_file + sizeof(void*)));
}

std::uint32_t PythonFrame::line() const { return std::max(0, interpreter().line_of(code(), instruction_offset())); }

bool is_only_python_thread() {
  const char* thread = thread_state();
  return thread != nullptr && field<const char*>(thread, kThreadPrevious) == nullptr &&
         field<const char*>(thread, kThreadNext) == nullptr;
}

}  // namespace whyhang::interpose
