#include "interpose/python/adapter.h"

#include <algorithm>

#include "interpose/python/code.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose {
namespace {

using Object = PythonObject;

// The adapter catches its own errors. What gets out was raised by one of the job's signal handlers, such as a
// KeyboardInterrupt, and the job must still get it: Python runs this at its next instruction.
void hand_exception_to_job() {
  auto* exception = new RaisedException;
  python().PyErr_Fetch(&exception->type, &exception->value, &exception->traceback);
  python().Py_AddPendingCall(
      [](void* pending) {
        const RaisedException raised = *static_cast<RaisedException*>(pending);
        delete static_cast<RaisedException*>(pending);
        python().PyErr_Restore(raised.type, raised.value, raised.traceback);
        return -1;
      },
      exception);
}

// Adapters share some modules, which must run only once.
Object* import_once(const char* name, const char* source) {
  constexpr int kFileInput = 257;
  static auto& imported = *new std::vector<std::pair<std::string_view, Object*>>;
  for (const auto& [known, module] : imported) {
    if (known == name) return module;
  }
  const PythonApi& api = python();
  Object* code = api.Py_CompileString(source, (std::string("<") + name + ">").c_str(), kFileInput);
  Object* module = code == nullptr ? nullptr : api.PyImport_ExecCodeModule(name, code);
  api.Py_DecRef(code);
  if (module != nullptr) imported.emplace_back(name, module);
  return module;
}

Object* optional_attribute(Object* module, const char* name) {
  Object* value = python().PyObject_GetAttrString(module, name);
  python().PyErr_Clear();
  return value;
}

Value copy_of(Object* object) {
  const PythonApi& api = python();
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

Object* tuple_of(std::initializer_list<std::int64_t> numbers) {
  const PythonApi& api = python();
  Object* tuple = api.PyTuple_New(std::ssize(numbers));
  for (ssize_t position = 0; tuple != nullptr && position < std::ssize(numbers); ++position) {
    if (Object* number = api.PyLong_FromLongLong(std::data(numbers)[position])) {
      api.PyTuple_SetItem(tuple, position, number);
    } else {
      api.Py_DecRef(std::exchange(tuple, nullptr));
    }
  }
  return tuple;
}

}  // namespace

void Adapter::give_up(const std::string& reason) {
  why_broken_ = new std::string("parameter names and outputs are not seen from here on (" + reason + ")");
  say(*why_broken_ + "; the job goes on");
  record_notice(*why_broken_);
}

bool Adapter::load() {
  Object* module = nullptr;
  for (const auto& [name, source] : modules_) {
    module = import_once(name, source);
    if (module == nullptr) return false;
  }
  std::ranges::transform(kFunctionNames, functions_.begin(),
                         [&](const char* name) { return optional_attribute(module, name); });
  set_eval_frame_ = optional_attribute(module, "set_eval_frame");
  is_loaded_ = connect_ == nullptr || connect_(module);
  return is_loaded_;
}

Value Adapter::call_with_gil(AdapterFunction function, std::initializer_list<std::int64_t> arguments) {
  const PythonApi& api = python();
  if (why_broken_ != nullptr) {
    record_notice(*why_broken_);  // it may have failed before this process had a trace
    return {};
  }
  if (!is_loaded_ && !load()) {
    if (api.PyErr_ExceptionMatches(*api.PyExc_Exception) == 0) {
      hand_exception_to_job();
    } else {
      api.PyErr_Clear();
      give_up("the adapter does not load in this Python");
    }
    return {};
  }
  Object* callee = functions_[static_cast<std::size_t>(function)];
  if (callee == nullptr) return {};
  Object* tuple = tuple_of(arguments);
  // Otherwise torch.compile would trace the adapter's frames.
  Object* compiler = tuple == nullptr || set_eval_frame_ == nullptr
                         ? nullptr
                         : api.PyObject_CallFunctionObjArgs(set_eval_frame_, api.none, nullptr);
  const bool is_ready = tuple != nullptr && (compiler != nullptr || set_eval_frame_ == nullptr);
  Object* result = is_ready ? api.PyObject_CallObject(callee, tuple) : nullptr;
  if (result == nullptr && api.PyErr_ExceptionMatches(*api.PyExc_MemoryError) != 0) {
    api.PyErr_Clear();
    give_up("memory has run out");
  } else if (result == nullptr) {
    hand_exception_to_job();
  }
  if (compiler != nullptr) api.Py_DecRef(api.PyObject_CallFunctionObjArgs(set_eval_frame_, compiler, nullptr));

  Value value = copy_of(result);
  for (Object* object : {tuple, compiler, result}) api.Py_DecRef(object);
  if (value.text.empty()) return value;
  give_up(value.text);
  return {};
}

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

Value Adapter::call(AdapterFunction function, std::initializer_list<std::int64_t> arguments) {
  Value value;
  with_gil([&] { value = call_with_gil(function, arguments); });
  return value;
}

void Adapter::learn_opcodes() {
  if (knows_opcodes()) return;
  const Value described = call(AdapterFunction::describe_opcodes);
  Opcodes opcodes{};
  if (described.items.size() != opcodes.size()) return;
  std::ranges::transform(described.items, opcodes.begin(), [](const Value& fields) {
    return Opcode{static_cast<Opcode::Role>(fields[0].number), static_cast<trace::JumpKind>(fields[1].number),
                  static_cast<std::int8_t>(fields[2].number), static_cast<std::uint8_t>(fields[3].number)};
  });
  set_opcodes(opcodes);
}

}  // namespace whyhang::interpose
