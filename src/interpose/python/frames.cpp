#include "interpose/python/frames.h"

#include <dlfcn.h>

#include <string_view>

#include "interpose/recorder/recorder.h"

namespace whyhang::interpose {
namespace {

struct Interpreter {
  const PythonLayout* layout = nullptr;
  const char* (*this_thread)() = nullptr;
  std::string_view notice;  // for a Python whose layout is unknown
};

[[gnu::cold, gnu::noinline]] Interpreter find_interpreter() {
  auto* get_version = reinterpret_cast<const char* (*)()>(dlsym(RTLD_DEFAULT, "Py_GetVersion"));
  if (get_version == nullptr) {
    dlerror();
    return {};
  }
  const std::string_view version = get_version();
  Interpreter python;
  python.this_thread = reinterpret_cast<const char* (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState"));
  const auto* layout = std::ranges::find_if(kPythonLayouts, [&](const PythonLayout& row) {
    return version.starts_with("3." + std::to_string(row.minor_version) + ".");
  });
  const bool free_threaded = version.find("free-threading") != std::string_view::npos;
  if (layout != kPythonLayouts.end() && !free_threaded && python.this_thread != nullptr) {
    python.layout = layout;
  } else {
    // Never freed, as threads may make calls while the process exits.
    python.notice = *new std::string("call sites, stacks and exceptions are not seen in " +
                                     std::string(free_threaded ? "free-threaded " : "") + "Python " +
                                     std::string(version.substr(0, version.find(' '))));
  }
  return python;
}

const Interpreter& interpreter() {
  static const Interpreter found = find_interpreter();
  return found;
}

}  // namespace

const PythonLayout* python_layout() { return interpreter().layout; }

// The first question may come before there is a trace, or in the parent of a rank, so each one gives the notice.
const char* python_thread() {
  const Interpreter& python = interpreter();
  if (python.layout != nullptr) return python.this_thread();
  if (!python.notice.empty()) record_notice(python.notice);
  return nullptr;
}

bool is_only_python_thread() {
  const char* thread = python_thread();
  return thread != nullptr && python_pointer(thread, kThreadPrevious) == nullptr &&
         python_pointer(thread, kThreadNext) == nullptr;
}

}  // namespace whyhang::interpose
