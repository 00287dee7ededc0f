// The job's own Python, for what needs the GIL.
#pragma once

#include <dlfcn.h>
#include <sys/types.h>

#include <type_traits>

namespace whyhang::interpose {

struct PythonObject;

// All of the stable ABI, so they are the same in every version.
#define WHYHANG_PYTHON_API(X)                                             \
  X(Py_IsInitialized, int())                                              \
  X(PyGILState_GetThisThreadState, void*())                               \
  X(PyGILState_Ensure, int())                                             \
  X(PyGILState_Release, void(int))                                        \
  X(Py_CompileString, Object*(const char*, const char*, int))             \
  X(PyImport_ExecCodeModule, Object*(const char*, Object*))               \
  X(PyObject_GetAttrString, Object*(Object*, const char*))                \
  X(PyObject_CallObject, Object*(Object*, Object*))                       \
  X(PyObject_CallFunctionObjArgs, Object*(Object*, ...))                  \
  X(PyObject_CallMethod, Object*(Object*, const char*, const char*, ...)) \
  X(PyCFunction_NewEx, Object*(const void*, Object*, Object*))            \
  X(PyImport_ImportModule, Object*(const char*))                          \
  X(PySys_GetObject, Object*(const char*))                                \
  X(Py_IncRef, void(Object*))                                             \
  X(PyObject_IsInstance, int(Object*, Object*))                           \
  X(PyObject_IsTrue, int(Object*))                                        \
  X(PyTuple_Size, ssize_t(Object*))                                       \
  X(PyTuple_GetItem, Object*(Object*, ssize_t))                           \
  X(PyTuple_New, Object*(ssize_t))                                        \
  X(PyTuple_SetItem, int(Object*, ssize_t, Object*))                      \
  X(PySequence_Size, ssize_t(Object*))                                    \
  X(PySequence_GetItem, Object*(Object*, ssize_t))                        \
  X(PyLong_FromLongLong, Object*(long long))                              \
  X(PyLong_AsLongLong, long long(Object*))                                \
  X(PyUnicode_AsUTF8AndSize, const char*(Object*, ssize_t*))              \
  X(PyErr_Fetch, void(Object**, Object**, Object**))                      \
  X(PyErr_Restore, void(Object*, Object*, Object*))                       \
  X(PyErr_ExceptionMatches, int(Object*))                                 \
  X(PyErr_Clear, void())                                                  \
  X(Py_AddPendingCall, int(int (*)(void*), void*))                        \
  X(Py_DecRef, void(Object*))                                             \
  X(PyExc_KeyboardInterrupt, Object*)                                     \
  X(PyExc_StopIteration, Object*)                                         \
  X(PyExc_StopAsyncIteration, Object*)                                    \
  X(PyExc_SystemExit, Object*)                                            \
  X(PyExc_IndexError, Object*)                                            \
  X(PyExc_AttributeError, Object*)                                        \
  X(PyExc_MemoryError, Object*)                                           \
  X(PyExc_Exception, Object*)                                             \
  X(PyLong_Type, Object)                                                  \
  X(PyUnicode_Type, Object)

struct PythonApi {
  using Object = PythonObject;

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

inline const PythonApi& python() {
  static const PythonApi api;
  return api;
}

inline PythonObject* new_none() {
  python().Py_IncRef(python().none);
  return python().none;
}

struct MethodDefinition {
  const char* name;
  PythonObject* (*function)(PythonObject*, PythonObject* const*, ssize_t);
  int flags = 0x80;  // METH_FASTCALL
  const char* documentation = nullptr;
};

struct RaisedException {
  PythonObject* type = nullptr;
  PythonObject* value = nullptr;
  PythonObject* traceback = nullptr;
};

// Does nothing in a thread that runs no Python. Whatever the job has raised is put aside meanwhile.
template <typename Action>
void with_gil(const Action& action) {
  const PythonApi& api = python();
  if (!api.complete || api.Py_IsInitialized() == 0 || api.PyGILState_GetThisThreadState() == nullptr) return;
  const int gil = api.PyGILState_Ensure();
  RaisedException current;
  api.PyErr_Fetch(&current.type, &current.value, &current.traceback);
  action();
  api.PyErr_Restore(current.type, current.value, current.traceback);
  api.PyGILState_Release(gil);
}

}  // namespace whyhang::interpose
