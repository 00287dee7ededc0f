// Calls into Python modules of ours, which read what only Python knows: names, outputs and the autograd graph.
// This takes the GIL, so it is for hooks that run at most once a step and hold none of the framework's locks.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "interpose/python/api.h"

namespace whyhang::interpose {

// A copy of a Python int, str, or sequence of these. None is the empty value.
struct Value {
  std::int64_t number = 0;
  std::string text;
  std::vector<Value> items;

  const Value& operator[](std::size_t index) const;  // the empty value past the end
  std::vector<std::uint32_t> numbers() const;
};

#define WHYHANG_ADAPTER_FUNCTIONS(X) \
  X(describe_opcodes)                \
  X(describe_rendezvous)             \
  X(describe_group)                  \
  X(describe_source)                 \
  X(describe_parameters)             \
  X(adopt_model)                     \
  X(after_forward)                   \
  X(after_backward)                  \
  X(count_updates)                   \
  X(is_in_fused_step)                \
  X(name_modules)                    \
  X(patch_frameworks)                \
  X(find_entering_wrapper) X(find_wrapper_in_backward) X(describe_wrapper) X(list_leaves) X(skips_reduction)
#define WHYHANG_ADAPTER_ENUMERATOR(name) name,
enum class AdapterFunction : std::uint8_t { WHYHANG_ADAPTER_FUNCTIONS(WHYHANG_ADAPTER_ENUMERATOR) };

// The modules for one framework. The last has those of the functions that apply to it.
class Adapter {
 public:
  using Module = std::pair<const char*, const char*>;  // its name and its source
  using Connect = bool(PythonObject* last_module);

  constexpr explicit Adapter(std::span<const Module> modules, Connect* connect = nullptr)
      : modules_(modules), connect_(connect) {}

  // The empty value when the thread runs no Python, or the adapter fails or lacks the function.
  Value call(AdapterFunction function, std::initializer_list<std::int64_t> arguments = {});

  // Asks this Python what its instructions do, once, so that call sites get their code's control flow.
  void learn_opcodes();

 private:
#define WHYHANG_ADAPTER_NAME(name) #name,
  static constexpr std::array kFunctionNames{WHYHANG_ADAPTER_FUNCTIONS(WHYHANG_ADAPTER_NAME)};

  bool load();
  void give_up(const std::string& reason);
  Value call_with_gil(AdapterFunction function, std::initializer_list<std::int64_t> arguments);

  std::span<const Module> modules_;
  Connect* connect_;
  // Guarded by the GIL.
  bool is_loaded_ = false;
  const std::string* why_broken_ = nullptr;
  PythonObject* set_eval_frame_ = nullptr;  // if the framework compiles Python's frames
  std::array<PythonObject*, kFunctionNames.size()> functions_{};
};

}  // namespace whyhang::interpose
