#include "interpose/python/freed_exceptions.h"

#include <algorithm>
#include <array>
#include <span>

#include "interpose/os/scoped.h"
#include "interpose/python/api.h"
#include "interpose/python/frames.h"

namespace whyhang::interpose {
namespace {

using Destructor = void(const char* object);

struct WrappedType {
  const char* type;
  Destructor* real;
};

// Guarded by the GIL. A forked child has the same.
struct Wrapping {
  void (*observer)(const char*);
  std::array<WrappedType, 96> types;
  std::size_t count;
  std::size_t traceback_field;
  WrappedType latest;  // the built-in type behind the latest exception

  std::span<WrappedType> all() { return std::span(types).first(count); }
};
constinit Wrapping wrapping{};

Destructor*& destructor_of(const char* type) {
  return *reinterpret_cast<Destructor**>(const_cast<char*>(type) + kTypeDestructor);
}

void free_exception(const char* exception);

// Python limits the depth at which it frees a long chain of exceptions only while a type has its own destructor. A type
// that an extension has derived since may have inherited this one.
[[gnu::noinline]] void observe_and_free(const char* exception) {
  try {
    wrapping.observer(exception);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the exception is only not recorded
  }
  const char* type = python_pointer(exception, kObjectType);
  const char* wrapped = nullptr;
  for (;; type = python_pointer(type, kTypeBase)) {
    if (wrapped == nullptr && destructor_of(type) == free_exception) wrapped = type;
    const auto built_in = std::ranges::find(wrapping.all(), type, &WrappedType::type);
    if (built_in == wrapping.all().end()) continue;
    wrapping.latest = *built_in;
    const ScopedValue unwrapped(destructor_of(wrapped != nullptr ? wrapped : type), built_in->real);
    built_in->real(exception);
    return;
  }
}

// Each failing hasattr() comes here. Such an exception was never raised through a frame, and is no link of a chain.
void free_exception(const char* exception) {
  const auto field = [&](std::size_t offset) {
    return python_field<std::uintptr_t>(exception, wrapping.traceback_field + offset);
  };
  const bool is_bare = (field(0) | field(kContextAfterTrace) | field(kCauseAfterTrace)) == 0;
  if (is_bare && python_field<const char*>(exception, kObjectType) == wrapping.latest.type)
    return wrapping.latest.real(exception);
  observe_and_free(exception);
}

bool is_derived_from(const char* type, PythonObject* base) {
  while (type != nullptr && type != reinterpret_cast<const char*>(base)) type = python_pointer(type, kTypeBase);
  return type != nullptr;
}

// The classes that Python itself defines are those whose names have no module.
void wrap_with_subclasses(PythonObject* object) {
  constexpr unsigned long kHeapType = 1UL << 9U;
  const PythonApi& api = python();
  const auto* type = reinterpret_cast<const char*>(object);
  if ((python_field<unsigned long>(type, kTypeFlags) & kHeapType) != 0 ||
      std::strchr(python_field<const char*>(type, kTypeName), '.') != nullptr ||
      is_derived_from(type, *api.PyExc_StopIteration) || destructor_of(type) == free_exception ||
      wrapping.count == wrapping.types.size())
    return;
  wrapping.types[wrapping.count++] = {type, std::exchange(destructor_of(type), free_exception)};
  PythonObject* subclasses = api.PyObject_CallMethod(object, "__subclasses__", nullptr);
  for (ssize_t index = 0; subclasses != nullptr && index < api.PySequence_Size(subclasses); ++index) {
    PythonObject* subclass = api.PySequence_GetItem(subclasses, index);
    wrap_with_subclasses(subclass);
    api.Py_DecRef(subclass);
  }
  api.Py_DecRef(subclasses);
}

}  // namespace

void observe_freed_exceptions(void (*observer)(const char*)) {
  wrapping.observer = observer;
  wrapping.traceback_field = python_layout()->exception_trace;
  wrap_with_subclasses(*python().PyExc_Exception);
}

}  // namespace whyhang::interpose
