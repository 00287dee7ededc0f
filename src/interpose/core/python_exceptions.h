// Python exceptions that may keep a rank from its next call. Each of three witnesses sees what the others cannot: the
// thread's own state shows one that is being handled, an exit handler one that ended the program, and from Python 3.12
// on sys.monitoring shows one that was swallowed.
#pragma once

#include "interpose/core/python_frames.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// Null outside `except`, and outside a `finally` or `__exit__` that an exception has led to.
inline const char* exception_being_handled(const char* thread) {
  const PythonLayout& layout = *python_layout();
  for (const char* item = python_pointer(thread, layout.thread_handling); item != nullptr;
       item = python_pointer(item, layout.handling_previous)) {
    const char* value = python_pointer(item, layout.handling_value);
    if (value != nullptr && std::strcmp(type_name_of(value), "NoneType") != 0) return value;
  }
  return nullptr;
}

// For a call that is about to be recorded. Returns false for what is no failure, such as SystemExit.
bool record_handled_exception(trace::Writer& writer);

// Installs the other two witnesses, once in a process. It takes the GIL.
void watch_exceptions();

}  // namespace whyhang::interpose
