// Python exceptions that may keep a rank from its next call. Each of three observers sees what the others cannot: the
// thread's own state shows one that is being handled, exit handlers one that ended the program, and sys.monitoring one
// that was swallowed. Before Python 3.12, such a one shows when it is freed.
#pragma once

#include "interpose/python/api.h"
#include "interpose/python/frames.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// Null outside `except`, and outside a `finally` or `__exit__` that an exception has led to.
template <typename Memory = OwnMemory>
const char* exception_being_handled(const char* thread) {
  constexpr int kMaxNestedGenerators = 64;
  const PythonLayout& layout = *python_layout();
  const char* item = python_pointer<Memory>(thread, layout.thread_handling);
  for (int depth = 0; item != nullptr && depth < kMaxNestedGenerators; ++depth) {
    const char* value = python_pointer<Memory>(item, layout.handling_value);
    if (value != nullptr && value != reinterpret_cast<const char*>(python().none)) return value;
    item = python_pointer<Memory>(item, layout.handling_previous);
  }
  return nullptr;
}

// Null at its end. A program may set a traceback to None, and the garbage collector may have emptied one.
template <typename Memory = OwnMemory>
const char* traceback_in(const char* object, std::size_t field) {
  const char* traceback = python_pointer<Memory>(object, field);
  const bool is_whole = traceback != nullptr && traceback != reinterpret_cast<const char*>(python().none) &&
                        python_pointer<Memory>(traceback, kTracebackFrame) != nullptr;
  return is_whole ? traceback : nullptr;
}

template <typename Memory>
BasicPythonLine<Memory> place_in_traceback(const char* traceback) {
  return line_of_traceback(python_layout(), traceback, Memory{});
}

// By its real classes, whatever they are called. `kind` is where Python keeps the class.
template <typename Memory = OwnMemory>
bool is_instance(const char* exception, PythonObject* const* kind) {
  constexpr int kMaxBases = 64;  // freed memory may point at itself
  const char* type = kind == nullptr ? nullptr : python_pointer<Memory>(exception, kObjectType);
  for (int depth = 0; type != nullptr && depth < kMaxBases; ++depth, type = python_pointer<Memory>(type, kTypeBase)) {
    if (type == reinterpret_cast<const char*>(*kind)) return true;
  }
  return false;
}

// The end of an iteration, or what Python keeps apart from errors: SystemExit, GeneratorExit, CancelledError.
template <typename Memory = OwnMemory>
bool is_control_flow(const char* exception) {
  const auto is_a = [&](PythonObject* const* kind) { return is_instance<Memory>(exception, kind); };
  const PythonApi& api = python();
  return is_a(api.PyExc_Exception) ? is_a(api.PyExc_StopIteration) || is_a(api.PyExc_StopAsyncIteration)
                                   : !is_a(api.PyExc_KeyboardInterrupt);
}

// From the module torch._C, with the GIL held.
void learn_distributed_errors(PythonObject* module);

// A wait in the store is about to raise on this thread. Before PyTorch 2.2 that is a plain RuntimeError.
void note_failed_store();

// For a call that is about to be recorded. Returns false for what is no failure, such as SystemExit.
bool record_handled_exception(trace::Writer& writer);

// Installs the other two observers, once in a process. It takes the GIL.
void watch_exceptions();

}  // namespace whyhang::interpose
