#include "interpose/torch/adapter.h"

#include <algorithm>
#include <array>
#include <utility>

#include "interpose/calls/training.h"
#include "interpose/python/api.h"
#include "interpose/python/code.h"
#include "interpose/recorder/recorder.h"
#include "interpose/torch/wrappers.h"
#include "python_modules.h"  // generated: kPythonModules, the adapter last

namespace whyhang::interpose::torch {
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

#define WHYHANG_ADAPTER_NAME(name) #name,
constexpr std::array kFunctionNames{WHYHANG_ADAPTER_FUNCTIONS(WHYHANG_ADAPTER_NAME)};

// Guarded by the GIL.
struct Adapter {
  const std::string* why_broken = nullptr;
  Object* set_eval_frame = nullptr;  // set last
  std::array<Object*, kFunctionNames.size()> functions{};
} adapter;

void give_up(const std::string& reason) {
  adapter.why_broken = new std::string("parameter names and outputs are not seen from here on (" + reason + ")");
  say(*adapter.why_broken + "; the job goes on");
  record_notice(*adapter.why_broken);
}

enum class Event : std::uint8_t { begins_step, runs, transfers, begins_forward, starts_save };

Object* on_event(Object*, Object* const* arguments, ssize_t count) {
  std::array<std::int64_t, 5> numbers{};
  for (ssize_t index = 0; index < std::min(count, std::ssize(numbers)); ++index)
    numbers[index] = python().PyLong_AsLongLong(arguments[index]);
  python().PyErr_Clear();
  const auto [event, first, microbatch, pass, buffer] = numbers;
  const bool fits = std::in_range<std::uint8_t>(first) && std::in_range<std::uint16_t>(microbatch);
  const trace::PipelinePlace place{static_cast<std::uint16_t>(microbatch), static_cast<std::uint8_t>(first),
                                   fits ? static_cast<trace::Pass>(pass) : trace::Pass::none};
  trace::Writer* writer = recorder();
  if (writer == nullptr) return new_none();
  switch (static_cast<Event>(event)) {
    case Event::begins_step: begin_pipeline_step(*writer, static_cast<std::uint32_t>(first)); break;
    case Event::runs: set_pipeline_place(place); break;
    case Event::transfers: expect_transfer(reinterpret_cast<const void*>(buffer), place); break;
    case Event::begins_forward: begin_wrapped_forward(static_cast<trace::Wrapper>(first)); break;
    case Event::starts_save: note_start_of_background_save(*writer); break;
  }
  return new_none();
}

Object* on_notice(Object*, Object* const* arguments, ssize_t count) {
  if (const char* text = count == 1 ? python().PyUnicode_AsUTF8AndSize(arguments[0], nullptr) : nullptr)
    record_notice(text);
  python().PyErr_Clear();
  return new_none();
}

bool load_adapter() {
  static constexpr MethodDefinition kOnEvent{"whyhang_on_event", on_event};
  static constexpr MethodDefinition kOnNotice{"whyhang_on_notice", on_notice};
  constexpr int kFileInput = 257;
  const PythonApi& api = python();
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
  if (api.PyObject_CallMethod(module, "connect", "NN", api.PyCFunction_NewEx(&kOnEvent, nullptr, nullptr),
                              api.PyCFunction_NewEx(&kOnNotice, nullptr, nullptr)) == nullptr)
    return false;
  adapter.set_eval_frame = api.PyObject_GetAttrString(module, "set_eval_frame");
  return adapter.set_eval_frame != nullptr;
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

Value call_with_gil(AdapterFunction function, std::initializer_list<std::int64_t> arguments) {
  const PythonApi& api = python();
  if (adapter.why_broken != nullptr) {
    record_notice(*adapter.why_broken);  // it may have failed before this process had a trace
    return {};
  }
  if (adapter.set_eval_frame == nullptr && !load_adapter()) {
    if (api.PyErr_ExceptionMatches(*api.PyExc_Exception) == 0) {
      hand_exception_to_job();
    } else {
      api.PyErr_Clear();
      give_up("the adapter does not load in this Python");
    }
    return {};
  }
  Object* tuple = tuple_of(arguments);
  // Otherwise torch.compile would trace the adapter's frames.
  Object* compiler =
      tuple == nullptr ? nullptr : api.PyObject_CallFunctionObjArgs(adapter.set_eval_frame, api.none, nullptr);
  Object* result = compiler == nullptr
                       ? nullptr
                       : api.PyObject_CallObject(adapter.functions[static_cast<std::size_t>(function)], tuple);
  if (result == nullptr && api.PyErr_ExceptionMatches(*api.PyExc_MemoryError) != 0) {
    api.PyErr_Clear();
    give_up("memory has run out");
  } else if (result == nullptr) {
    hand_exception_to_job();
  }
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
  Value value;
  with_gil([&] { value = call_with_gil(function, arguments); });
  return value;
}

void learn_opcodes() {
  if (knows_opcodes()) return;
  const Value described = call_adapter(AdapterFunction::describe_opcodes);
  Opcodes opcodes{};
  if (described.items.size() != opcodes.size()) return;
  std::ranges::transform(described.items, opcodes.begin(), [](const Value& fields) {
    return Opcode{static_cast<Opcode::Role>(fields[0].number), static_cast<trace::JumpKind>(fields[1].number),
                  static_cast<std::int8_t>(fields[2].number), static_cast<std::uint8_t>(fields[3].number)};
  });
  set_opcodes(opcodes);
}

}  // namespace whyhang::interpose::torch
