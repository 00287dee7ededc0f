// How a function is interposed. A hook table gives each symbol one row:
//
//   X(feature, arity, handler, "symbol")
//
// The handler is `Result handler(Result (*real)(Args...), Args...)`, and the exported function takes its type from it.
// Rows with one feature are alternatives, for symbols that changed between versions.
#pragma once

#include <atomic>
#include <cstddef>
#include <span>
#include <string_view>
#include <tuple>

namespace whyhang::interpose {

// Looks for the job's own definition of a symbol in every loaded object, whatever its scope, trying those whose path
// contains `library` first.
void* find_real_symbol(const char* symbol, std::string_view library);

// A function of the job's. Failure is not remembered, since its library may be loaded later.
template <typename Function>
class RealFunction {
 public:
  constexpr RealFunction(const char* symbol, std::string_view library) : symbol_(symbol), library_(library) {}

  Function* get() {
    Function* address = address_.load(std::memory_order_acquire);
    if (address == nullptr) [[unlikely]] {
      address = reinterpret_cast<Function*>(find_real_symbol(symbol_, library_));
      address_.store(address, std::memory_order_release);
    }
    return address;
  }

 private:
  const char* symbol_;
  std::string_view library_;
  std::atomic<Function*> address_ = nullptr;
};

template <typename Handler>
struct HandlerTraits;
template <typename ResultType, typename... Args>
struct HandlerTraits<ResultType(ResultType (*)(Args...), Args...)> {
  using Result = ResultType;
  using Function = ResultType(Args...);
  template <std::size_t Index>
  using Argument = std::tuple_element_t<Index, std::tuple<Args...>>;
};

struct HookRow {
  std::string_view feature;
  const char* symbol;
};

// Notes in the trace each feature of which the job has no symbol. An empty feature is one that nobody would miss.
void record_missing_hooks(std::span<const HookRow> rows, std::string_view library);

}  // namespace whyhang::interpose

// NOLINTBEGIN(bugprone-macro-parentheses)
#define WHYHANG_LIST_0(item, handler)
#define WHYHANG_LIST_1(item, handler) item(handler, 0)
#define WHYHANG_LIST_2(item, handler) WHYHANG_LIST_1(item, handler), item(handler, 1)
#define WHYHANG_LIST_3(item, handler) WHYHANG_LIST_2(item, handler), item(handler, 2)
#define WHYHANG_LIST_4(item, handler) WHYHANG_LIST_3(item, handler), item(handler, 3)
#define WHYHANG_LIST_5(item, handler) WHYHANG_LIST_4(item, handler), item(handler, 4)
#define WHYHANG_LIST_6(item, handler) WHYHANG_LIST_5(item, handler), item(handler, 5)
#define WHYHANG_LIST_7(item, handler) WHYHANG_LIST_6(item, handler), item(handler, 6)
#define WHYHANG_LIST_8(item, handler) WHYHANG_LIST_7(item, handler), item(handler, 7)
#define WHYHANG_LIST_9(item, handler) WHYHANG_LIST_8(item, handler), item(handler, 8)
#define WHYHANG_TRAITS(handler) ::whyhang::interpose::HandlerTraits<decltype(handler)>
#define WHYHANG_PARAMETER(handler, index) WHYHANG_TRAITS(handler)::Argument<index> argument##index
#define WHYHANG_ARGUMENT(handler, index) argument##index
#define WHYHANG_APPLY(function, first, ...) function(first __VA_OPT__(, ) __VA_ARGS__)
#define WHYHANG_CALL(...) WHYHANG_APPLY(__VA_ARGS__)

#define WHYHANG_DEFINE_NUMBERED_HOOK(number, arity, handler, symbol)                                               \
  [[gnu::visibility("default")]] WHYHANG_TRAITS(handler)::Function hook##number __asm__(symbol);                   \
  WHYHANG_TRAITS(handler)::Result hook##number(WHYHANG_LIST_##arity(WHYHANG_PARAMETER, handler)) {                 \
    static constinit ::whyhang::interpose::RealFunction<WHYHANG_TRAITS(handler)::Function> real(symbol, kLibrary); \
    auto* function = real.get();                                                                                   \
    if (function == nullptr) [[unlikely]]                                                                          \
      return without_target<WHYHANG_TRAITS(handler)::Result>(symbol);                                              \
    return WHYHANG_CALL(handler, function, WHYHANG_LIST_##arity(WHYHANG_ARGUMENT, handler));                       \
  }
#define WHYHANG_EXPAND_NUMBER(number, ...) WHYHANG_DEFINE_NUMBERED_HOOK(number, __VA_ARGS__)

// Exports a row. It needs `kLibrary` in scope, and `without_target<Result>(symbol)` for when the job lacks the symbol.
#define WHYHANG_DEFINE_HOOK(feature, arity, handler, symbol) WHYHANG_EXPAND_NUMBER(__COUNTER__, arity, handler, symbol)
#define WHYHANG_HOOK_ROW(feature, arity, handler, symbol) ::whyhang::interpose::HookRow{feature, symbol},
// NOLINTEND(bugprone-macro-parentheses)
