#include "interpose/torch/adapter.h"

#include <algorithm>
#include <array>
#include <utility>

#include "interpose/calls/training.h"
#include "interpose/python/frames.h"
#include "interpose/recorder/recorder.h"
#include "interpose/torch/wrappers.h"
#include "torch_modules.h"  // generated

namespace whyhang::interpose::torch {
namespace {

using Object = PythonObject;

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

// Of a nearby frame of that code, which must have two arguments. Otherwise None. A frame's f_locals costs twenty times
// as much.
Object* second_argument_in(Object*, Object* const* arguments, ssize_t count) {
  constexpr int kNearestFrames = 3;
  PythonFrame frame = innermost_frame_of(count == 1 ? python_thread() : nullptr);
  for (int depth = 0; frame && depth < kNearestFrames; frame = frame.caller(), ++depth) {
    if (frame.place().code != reinterpret_cast<const char*>(arguments[0])) continue;
    auto* argument = reinterpret_cast<Object*>(const_cast<char*>(frame.argument(1)));
    if (argument == nullptr) break;
    python().Py_IncRef(argument);
    return argument;
  }
  return new_none();
}

bool connect(Object* module) {
  static constexpr MethodDefinition kSecondArgument{"whyhang_second_argument_in", second_argument_in};
  static constexpr MethodDefinition kOnEvent{"whyhang_on_event", on_event};
  static constexpr MethodDefinition kOnNotice{"whyhang_on_notice", on_notice};
  const PythonApi& api = python();
  return api.PyObject_CallMethod(module, "connect", "NNN", api.PyCFunction_NewEx(&kOnEvent, nullptr, nullptr),
                                 api.PyCFunction_NewEx(&kOnNotice, nullptr, nullptr),
                                 api.PyCFunction_NewEx(&kSecondArgument, nullptr, nullptr)) != nullptr;
}

}  // namespace

constinit Adapter adapter(kTorchModules, connect);

}  // namespace whyhang::interpose::torch
