#include "interpose/python/exceptions.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <string_view>
#include <utility>

#include "interpose/python/api.h"
#include "interpose/python/code.h"
#include "interpose/python/freed_exceptions.h"
#include "interpose/python/other_threads.h"
#include "interpose/python/stack.h"
#include "interpose/recorder/recorder.h"
#include "interpose/recorder/table_space.h"
#include "interpose/recorder/thread_state.h"
#include "trace/device_errors.h"

namespace whyhang::interpose {
namespace {

EntryCache<trace::ExceptionEntry*, 2048> exceptions;

struct Origin {
  std::array<PythonLine, kUserFramesKept> frames;  // innermost first
  std::size_t user_frames;
  PythonLine innermost;
};

// A traceback runs from the frame that has the exception now to the one that raised it.
Origin origin_of(trace::Writer& writer, const char* exception) {
  Origin origin{};
  for (const char* traceback = traceback_in(exception, python_layout()->exception_trace); traceback != nullptr;
       traceback = traceback_in(traceback, kTracebackNext)) {
    const PythonLine place = place_in_traceback<OwnMemory>(traceback);
    const trace::FrameKind kind = kind_of(writer, place);
    if (kind == trace::FrameKind::package) origin.innermost = place;
    if (kind != trace::FrameKind::user) continue;
    std::shift_right(origin.frames.begin(), origin.frames.end(), 1);
    origin.frames.front() = origin.innermost = place;
    ++origin.user_frames;
  }
  return origin;
}

PythonObject* distributed_error = nullptr;

constinit std::atomic<std::uint64_t> line_of_failed_store = 0;

// A program may raise PyTorch's classes too, or derive its own from them.
bool is_about_peers(trace::Writer& writer, const char* exception) {
  const char* innermost = traceback_in(exception, python_layout()->exception_trace);
  if (innermost == nullptr) return false;
  while (const char* next = traceback_in(innermost, kTracebackNext)) innermost = next;
  const PythonLine place = place_in_traceback<OwnMemory>(innermost);
  if (place.line_key() == line_of_failed_store) return true;
  return is_instance(exception, &distributed_error) &&
         (kind_of(writer, place) != trace::FrameKind::user || !is_raise_statement(place));
}

// An exception that was raised while another was being handled has that one's cause.
trace::ExceptionCause cause_of(trace::Writer& writer, const char* exception) {
  constexpr int kLongestChain = 16;
  for (int depth = 0; exception != nullptr && depth < kLongestChain; ++depth) {
    if (is_instance(exception, python().PyExc_KeyboardInterrupt)) return trace::ExceptionCause::interrupt;
    if (is_about_peers(writer, exception)) return trace::ExceptionCause::peers;
    exception = python_pointer(exception, python_layout()->exception_trace + kContextAfterTrace);
  }
  return trace::ExceptionCause::own;
}

// The message is read as it lies, so that no code of the job's runs.
std::uint8_t device_error_of(const char* exception) {
  constexpr std::size_t kArgumentsOfException = 24;  // args, as BaseException has it in every version
  auto* arguments = python_field<PythonObject*>(exception, kArgumentsOfException);
  if (arguments == nullptr || python().PyTuple_Size(arguments) < 1) return 0;
  const auto* first = reinterpret_cast<const char*>(python().PyTuple_GetItem(arguments, 0));
  if (std::string_view(type_name_of(first)) != "str") return 0;
  const std::string message = inspect::python_text(*python_layout(), first, OwnMemory());
  const bool is_cudas = message.find("CUDA") != std::string::npos || message.find("Cuda failure") != std::string::npos;
  return is_cudas ? trace::number_of_device_error(message) : 0;
}

trace::ExceptionEntry* note_exception(trace::Writer& writer, const char* exception, const Origin& origin) {
  const std::string_view type = type_name_of(exception);
  if (is_control_flow(exception)) return nullptr;
  const std::span<const PythonLine> frames =
      origin.user_frames > 0 ? std::span(origin.frames).first(std::min(origin.user_frames, kUserFramesKept))
                             : std::span(&origin.innermost, origin.innermost.code == nullptr ? 0 : 1);
  const std::uint64_t key = trace::Hash().add(type).add(frames.empty() ? 0 : frames.front().line_key()).value();
  const std::uint64_t order = trace::load(writer.header().records_begun);
  trace::ExceptionEntry* entry = exceptions.get(key);
  if (entry == nullptr) {
    make_room(writer);
    entry = &writer.add(trace::ExceptionEntry{.first_order = order, .type = intern(writer, type)});
    exceptions.set(key, entry);
  }
  entry->site = site_of(writer, frames);  // more of its callers are known once it has passed through them
  entry->cause = cause_of(writer, exception);
  entry->device_error = device_error_of(exception);
  trace::store(entry->latest_order, order);
  return entry;
}

// How a sequence says that it has ended, and an object that it lacks an attribute.
bool is_part_of_a_protocol(const char* exception, const PythonLine& origin) {
  return (is_instance(exception, python().PyExc_IndexError) && origin.function() == "__getitem__") ||
         (is_instance(exception, python().PyExc_AttributeError) && origin.function() == "__getattr__");
}

// Python calls this in every frame that an exception passes through, and the first of the user's is its origin.
PythonObject* on_raise(PythonObject*, PythonObject* const* arguments, ssize_t count) {
  // A thread that has never communicated cannot have left a call out.
  trace::Writer* writer = count == 3 && this_thread().registered ? recorder() : nullptr;
  if (writer == nullptr ||
      kind_of(*writer, {python_layout(), reinterpret_cast<const char*>(arguments[0]), 0}) != trace::FrameKind::user)
    return new_none();
  const auto* exception = reinterpret_cast<const char*>(arguments[2]);
  const Origin origin = origin_of(*writer, exception);
  if (origin.user_frames > 0 && is_part_of_a_protocol(exception, origin.frames.front())) return new_none();
  trace::ExceptionEntry* entry =
      origin.user_frames <= kUserFramesKept ? note_exception(*writer, exception, origin) : nullptr;
  if (entry != nullptr && origin.user_frames == 1) ++entry->raises;
  return new_none();
}

// An exception that the program has kept is freed elsewhere, and at a time that says nothing.
bool is_freed_by_its_catcher(const char* traceback) {
  const PythonFrame frame = innermost_frame_of(python_thread());
  return frame && frame.place().code == place_in_traceback<OwnMemory>(traceback).code;
}

void on_freed(const char* exception) {
  const char* traceback = traceback_in(exception, python_layout()->exception_trace);
  trace::Writer* writer = traceback != nullptr && this_thread().registered ? recorder() : nullptr;
  if (writer == nullptr || !is_freed_by_its_catcher(traceback)) return;
  const Origin origin = origin_of(*writer, exception);
  if (origin.user_frames == 0 || is_part_of_a_protocol(exception, origin.frames.front())) return;
  if (trace::ExceptionEntry* entry = note_exception(*writer, exception, origin)) ++entry->raises;
}

bool has_reached_the_top(const char* exception) {
  const char* traceback = traceback_in(exception, python_layout()->exception_trace);
  const std::string outermost = traceback == nullptr ? "" : place_in_traceback<OwnMemory>(traceback).function();
  return outermost == "<module>" || outermost == "_run_module_as_main";
}

bool is_error(PythonObject* object) {
  return object != nullptr && python().PyObject_IsInstance(object, *python().PyExc_Exception) == 1;
}

void note_uncaught(trace::Writer& writer, PythonObject* object) {
  const auto* exception = reinterpret_cast<const char*>(object);
  if (auto* entry = note_exception(writer, exception, origin_of(writer, exception))) entry->uncaught = 1;
}

// Python keeps the exception whose traceback it has printed, and so does pytest with one that it has caught.
PythonObject* on_python_exit(PythonObject*, PythonObject* const*, ssize_t) {
  trace::Writer* writer = recorder();
  PythonObject* last = writer == nullptr ? nullptr : python().PySys_GetObject("last_value");
  if (is_error(last) && has_reached_the_top(reinterpret_cast<const char*>(last))) note_uncaught(*writer, last);
  python().PyErr_Clear();
  if (writer != nullptr) note_python_exit();
  return new_none();
}

// A process that is forked in an `except` block handles its parent's exception for life.
const char* inherited_exception = nullptr;

bool is_failing_exit(PythonObject* exception) {
  PythonObject* status = python().PyObject_GetAttrString(exception, "code");
  const bool is_failing = status != nullptr && python().PyObject_IsTrue(status) == 1;
  python().Py_DecRef(status);
  python().PyErr_Clear();
  return is_failing;
}

// Up to Python 3.12, multiprocessing calls this while its target's exception is on the way out. PyTorch's spawn has by
// then made it the context of a SystemExit.
PythonObject* on_end_of_target(PythonObject*, PythonObject* const*, ssize_t) {
  trace::Writer* writer = recorder();
  const char* handled = writer == nullptr ? nullptr : exception_being_handled(python_thread());
  if (handled == nullptr) return new_none();
  auto* leaving = reinterpret_cast<PythonObject*>(const_cast<char*>(handled));
  const bool is_exit = is_instance(handled, python().PyExc_SystemExit);
  if (is_exit && !is_failing_exit(leaving)) return new_none();
  PythonObject* context = python().PyObject_GetAttrString(leaving, "__context__");
  PythonObject* cause = is_exit ? context : leaving;
  if (reinterpret_cast<const char*>(cause) != inherited_exception && is_error(cause)) note_uncaught(*writer, cause);
  python().Py_DecRef(context);
  python().PyErr_Clear();
  return new_none();
}

template <typename... Arguments>
bool call_method(PythonObject* object, const char* method, const char* format, Arguments... arguments) {
  PythonObject* result =
      object == nullptr ? nullptr : python().PyObject_CallMethod(object, method, format, arguments...);
  python().Py_DecRef(result);
  python().PyErr_Clear();
  return result != nullptr;
}

void install_observers() {
  static constexpr MethodDefinition kAtExit{"whyhang_at_exit", on_python_exit};
  static constexpr MethodDefinition kOnRaise{"whyhang_on_raise", on_raise};
  constexpr int kUnassignedTool = 4;
  const PythonApi& api = python();
  learn_thread_list();
  call_method(api.PyImport_ImportModule("atexit"), "register", "N", api.PyCFunction_NewEx(&kAtExit, nullptr, nullptr));

  // That comes only after other threads have ended, which they may never do.
  call_method(api.PyImport_ImportModule("threading"), "_register_atexit", "N",
              api.PyCFunction_NewEx(&kAtExit, nullptr, nullptr));

  PythonObject* monitoring = api.PySys_GetObject("monitoring");
  if (monitoring == nullptr) observe_freed_exceptions(on_freed);
  PythonObject* events = monitoring == nullptr ? nullptr : api.PyObject_GetAttrString(monitoring, "events");
  PythonObject* raise = events == nullptr ? nullptr : api.PyObject_GetAttrString(events, "RAISE");
  if (raise != nullptr && call_method(monitoring, "use_tool_id", "is", kUnassignedTool, "whyhang") &&
      call_method(monitoring, "register_callback", "iON", kUnassignedTool, raise,
                  api.PyCFunction_NewEx(&kOnRaise, nullptr, nullptr))) {
    call_method(monitoring, "set_events", "iO", kUnassignedTool, raise);
  }
  api.PyErr_Clear();
}

// multiprocessing forgets its finalizers when it starts a child, so this waits until the process communicates.
void install_observer_of_target() {
  static constexpr MethodDefinition kAtEnd{"whyhang_at_end_of_target", on_end_of_target};
  static pid_t installed_in = 0;
  constexpr int kBeforeOtherFinalizers = 1000;
  if (std::exchange(installed_in, getpid()) == getpid()) return;
  inherited_exception = exception_being_handled(python_thread());
  const PythonApi& api = python();
  call_method(api.PyImport_ImportModule("multiprocessing.util"), "Finalize", "ON()Oi", api.none,
              api.PyCFunction_NewEx(&kAtEnd, nullptr, nullptr), api.none, kBeforeOtherFinalizers);
}

}  // namespace

bool record_handled_exception(trace::Writer& writer) {
  const char* exception = exception_being_handled(python_thread());
  return exception != nullptr && note_exception(writer, exception, origin_of(writer, exception)) != nullptr;
}

// Before PyTorch 2.2 its errors had no common base.
void learn_distributed_errors(PythonObject* module) {
  if (!python().complete) return;
  for (const char* name : {"_DistError", "_DistBackendError"}) {
    if (distributed_error == nullptr) distributed_error = python().PyObject_GetAttrString(module, name);
    python().PyErr_Clear();
  }
}

void note_failed_store() {
  if (const PythonFrame frame = innermost_frame_of(python_thread())) line_of_failed_store = frame.place().line_key();
}

void watch_exceptions() {
  static bool installed = false;  // guarded by the GIL; a forked child inherits the observers
  if (python_layout() == nullptr) return;
  with_gil([] {
    if (!std::exchange(installed, true)) install_observers();
    if (trace::Writer* writer = recorder(); writer != nullptr && writer->header().has_no_calls == 0)
      install_observer_of_target();
  });
}

}  // namespace whyhang::interpose
