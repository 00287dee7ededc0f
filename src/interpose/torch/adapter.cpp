#include "interpose/torch/adapter.h"

#include <dlfcn.h>
#include <sys/types.h>

#include <array>

#include "interpose/core/recorder.h"
#include "python_modules.h"  // generated: kPythonModules, the adapter last

namespace whyhang::interpose::torch {
namespace {

struct Object;

// All of the stable ABI, so they are the same in every version.
#define WHYHANG_PYTHON_API(X)                                 \
  X(Py_IsInitialized, int())                                  \
  X(PyGILState_GetThisThreadState, void*())                   \
  X(PyGILState_Ensure, int())                                 \
  X(PyGILState_Release, void(int))                            \
  X(Py_CompileString, Object*(const char*, const char*, int)) \
  X(PyImport_ExecCodeModule, Object*(const char*, Object*))   \
  X(PyObject_GetAttrString, Object*(Object*, const char*))    \
  X(PyObject_CallObject, Object*(Object*, Object*))           \
  X(PyObject_CallFunctionObjArgs, Object*(Object*, ...))      \
  X(PyObject_IsInstance, int(Object*, Object*))               \
  X(PyTuple_New, Object*(ssize_t))                            \
  X(PyTuple_SetItem, int(Object*, ssize_t, Object*))          \
  X(PySequence_Size, ssize_t(Object*))                        \
  X(PySequence_GetItem, Object*(Object*, ssize_t))            \
  X(PyLong_FromLongLong, Object*(long long))                  \
  X(PyLong_AsLongLong, long long(Object*))                    \
  X(PyUnicode_AsUTF8AndSize, const char*(Object*, ssize_t*))  \
  X(PyErr_Fetch, void(Object**, Object**, Object**))          \
  X(PyErr_Restore, void(Object*, Object*, Object*))           \
  X(PyErr_ExceptionMatches, int(Object*))                     \
  X(PyErr_Clear, void())                                      \
  X(Py_AddPendingCall, int(int (*)(void*), void*))            \
  X(Py_DecRef, void(Object*))                                 \
  X(PyExc_Exception, Object*)                                 \
  X(PyLong_Type, Object)                                      \
  X(PyUnicode_Type, Object)

struct Api {
  bool complete = true;

  template <typename T>
  T* find(const char* name) {
    void* address = dlsym(RTLD_DEFAULT, name);
    if (address == nullptr) dlerror();
    complete = complete && address != nullptr;
    return reinterpret_cast<T*>(address);
  }
#define WHYHANG_MEMBER(name, ...) std::type_identity_t<__VA_ARGS__>* name = find<__VA_ARGS__>(#name);
  WHYHANG_PYTHON_API(WHYHANG_MEMBER)
  Object* none = find<Object>("_Py_NoneStruct");
};

const Api& python() {
  static const Api api;
  return api;
}

struct Exception {
  Object* type = nullptr;
  Object* value = nullptr;
  Object* traceback = nullptr;
};

// The adapter catches its own errors. What gets out was raised by one of the job's signal handlers, such as a
// KeyboardInterrupt, and the job must still get it: Python runs this at its next instruction.
void hand_exception_to_job() {
  auto* exception = new Exception;
  python().PyErr_Fetch(&exception->type, &exception->value, &exception->traceback);
  python().Py_AddPendingCall(
      [](void* pending) {
        const Exception raised = *static_cast<Exception*>(pending);
        delete static_cast<Exception*>(pending);
        python().PyErr_Restore(raised.type, raised.value, raised.traceback);
        return -1;
      },
      exception);
}

#define WHYHANG_ADAPTER_NAME(name) #name,
constexpr std::array kFunctionNames{WHYHANG_ADAPTER_FUNCTIONS(WHYHANG_ADAPTER_NAME)};

// Guarded by the GIL.
struct Adapter {
  bool broken = false;
  Object* set_eval_frame = nullptr;  // set last
  std::array<Object*, kFunctionNames.size()> functions{};
} adapter;

void give_up(const std::string& reason) {
  const std::string text = "parameter names and outputs are not seen from here on (" + reason + ")";
  adapter.broken = true;
  say(text + "; the job goes on");
  record_notice(text);
}

bool load_adapter() {
  constexpr int kFileInput = 257;
  const Api& api = python();
  Object* module = nullptr;
  for (const auto& [name, source] : kPythonModules) {
    Object* code = api.Py_CompileString(source, (std::string("<") + name + ">").c_str(), kFileInput);
    module = code == nullptr ? nullptr : api.PyImport_ExecCodeModule(name, code);
    api.Py_DecRef(code);
    if (module == nullptr) return false;
  }
  for (std::size_t index = 0; index < kFunctionNames.size(); ++index) {
    adapter.functions[index] = api.PyObject_GetAttrString(module, kFunctionNames[index]);
  }
  adapter.set_eval_frame = api.PyObject_GetAttrString(module, "set_eval_frame");
  return adapter.set_eval_frame != nullptr;
}

Value copy_of(Object* object) {
  const Api& api = python();
  Value value;
  if (object == nullptr || object == api.none) return value;
  if (api.PyObject_IsInstance(object, api.PyLong_Type) == 1) {
    value.number = api.PyLong_AsLongLong(object);
  } else if (ssize_t size = 0; api.PyObject_IsInstance(object, api.PyUnicode_Type) == 1) {
    if (const char* text = api.PyUnicode_AsUTF8AndSize(object, &size)) value.text.assign(text, size);
  } else {
    size = api.PySequence_Size(object);
    for (ssize_t index = 0; index < size; ++index) {
      Object* item = api.PySequence_GetItem(object, index);
      value.items.push_back(copy_of(item));
      api.Py_DecRef(item);
    }
  }
  api.PyErr_Clear();
  return value;
}

Value call_with_gil(AdapterFunction function, std::initializer_list<std::int64_t> arguments) {
  const Api& api = python();
  if (adapter.broken) return {};
  if (adapter.set_eval_frame == nullptr && !load_adapter()) {
    if (api.PyErr_ExceptionMatches(*api.PyExc_Exception) == 0) {
      hand_exception_to_job();
    } else {
      api.PyErr_Clear();
      give_up("the adapter does not load in this Python");
    }
    return {};
  }
  Object* tuple = api.PyTuple_New(static_cast<ssize_t>(arguments.size()));
  ssize_t position = 0;
  for (const std::int64_t argument : arguments)
    api.PyTuple_SetItem(tuple, position++, api.PyLong_FromLongLong(argument));

  // Otherwise torch.compile would trace the adapter's frames.
  Object* compiler = api.PyObject_CallFunctionObjArgs(adapter.set_eval_frame, api.none, nullptr);
  Object* result = compiler == nullptr
                       ? nullptr
                       : api.PyObject_CallObject(adapter.functions[static_cast<std::size_t>(function)], tuple);
  if (result == nullptr) hand_exception_to_job();
  if (compiler != nullptr) api.Py_DecRef(api.PyObject_CallFunctionObjArgs(adapter.set_eval_frame, compiler, nullptr));

  Value value = copy_of(result);
  for (Object* object : {tuple, compiler, result}) api.Py_DecRef(object);
  if (value.text.empty()) return value;
  give_up(value.text);
  return {};
}

}  // namespace

const Value& Value::operator[](std::size_t index) const {
  static const Value& empty = *new Value;
  return index < items.size() ? items[index] : empty;
}

std::vector<std::uint32_t> Value::numbers() const {
  std::vector<std::uint32_t> all;
  all.reserve(items.size());
  for (const Value& item : items) all.push_back(static_cast<std::uint32_t>(item.number));
  return all;
}

Value call_adapter(AdapterFunction function, std::initializer_list<std::int64_t> arguments) {
  const Api& api = python();
  if (!api.complete || api.Py_IsInitialized() == 0 || api.PyGILState_GetThisThreadState() == nullptr) return {};
  const int gil = api.PyGILState_Ensure();
  Exception current;
  api.PyErr_Fetch(&current.type, &current.value, &current.traceback);
  Value value = call_with_gil(function, arguments);
  api.PyErr_Restore(current.type, current.value, current.traceback);
  api.PyGILState_Release(gil);
  return value;
}

}  // namespace whyhang::interpose::torch
