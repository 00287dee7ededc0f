// Python exceptions that may keep a rank from its next call. Each of three witnesses sees what the others cannot: the
// thread's own state shows one that is being handled, exit handlers one that ended the program, and from Python 3.12
// on sys.monitoring shows one that was swallowed.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "interpose/core/python_api.h"
#include "interpose/core/python_frames.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// Null outside `except`, and outside a `finally` or `__exit__` that an exception has led to.
template <typename Memory = OwnMemory>
const char* exception_being_handled(const char* thread) {
  constexpr int kMostNestedGenerators = 64;
  const PythonLayout& layout = *python_layout();
  const char* item = python_pointer<Memory>(thread, layout.thread_handling);
  for (int depth = 0; item != nullptr && depth < kMostNestedGenerators; ++depth) {
    const char* value = python_pointer<Memory>(item, layout.handling_value);
    if (value != nullptr && value != reinterpret_cast<const char*>(python().none)) return value;
    item = python_pointer<Memory>(item, layout.handling_previous);
  }
  return nullptr;
}

template <typename Memory>
BasicPythonLine<Memory> place_in_traceback(const char* traceback) {
  const PythonLayout* layout = python_layout();
  const char* frame = python_pointer<Memory>(traceback, kTracebackFrame);
  if (layout->frame_object_frame != kAbsent) frame = python_pointer<Memory>(frame, layout->frame_object_frame);
  return {layout, python_pointer<Memory>(frame, layout->frame_code),
          python_field<int, Memory>(traceback, kTracebackInstruction)};
}

inline bool is_control_flow(std::string_view type) {
  constexpr std::array<std::string_view, 5> kTypes{"StopIteration", "StopAsyncIteration", "GeneratorExit", "SystemExit",
                                                   "CancelledError"};
  return std::ranges::count(kTypes, type) != 0;
}

// For a call that is about to be recorded. Returns false for what is no failure, such as SystemExit.
bool record_handled_exception(trace::Writer& writer);

// Installs the other two witnesses, once in a process. It takes the GIL.
void watch_exceptions();

}  // namespace whyhang::interpose
