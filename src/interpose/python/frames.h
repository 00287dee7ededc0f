// Reads Python's frames without the GIL. A thread's own are safe to read directly, because only it changes them and
// they keep their code objects alive. Another thread's may be freed at any moment, so those are read through the
// kernel.
#pragma once

#include "inspect/python_frames.h"

namespace whyhang::interpose {

using namespace inspect;

// Null without Python, or with one whose layout is unknown.
const PythonLayout* python_layout();
// The calling thread's PyThreadState; null also in a thread that has run no Python.
const char* python_thread();
bool is_only_python_thread();

inline const char* type_name_of(const char* object) {
  return python_field<const char*>(python_pointer(object, kObjectType), kTypeName);
}

// None for a null thread.
template <typename Memory = OwnMemory>
BasicPythonFrame<Memory> innermost_frame_of(const char* thread) {
  return BasicPythonFrame<Memory>::innermost_of(python_layout(), thread);
}

using PythonLine = BasicPythonLine<OwnMemory>;
using PythonFrame = BasicPythonFrame<OwnMemory>;

}  // namespace whyhang::interpose
