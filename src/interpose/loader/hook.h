// How a function is interposed. A hook table gives each symbol one row:
//
//   X(feature, arity, handler, "symbol")
//
// The handler is `Result handler(Result (*real)(Args...), Args...)`, and the exported function takes its type from it.
// Rows with one feature are alternatives, for symbols that changed between versions.
//
// A process may hold several copies of a library, so `real` depends on who calls: see docs/nccl.md.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "interpose/loader/loaded_objects.h"
#include "interpose/loader/symbols.h"
#include "interpose/os/scoped.h"

namespace whyhang::interpose {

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

// The real function behind the innermost hook that this thread is in, or null.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local const void* running_target = nullptr;

// It calls nothing, since dlsym needs it before the C library's functions are safe to call.
constexpr std::uint64_t hash_of_symbol(const char* symbol) {
  std::uint64_t hash = 0;
  for (; *symbol != '\0'; ++symbol) hash = (hash * 33) + static_cast<unsigned char>(*symbol);
  return hash;
}

// One interposed symbol and the definitions behind it. The linker gathers them all in one section, so that they are
// known before any constructor has run. The alignment keeps the compiler from padding between them.
class alignas(64) Hook {
 public:
  static constexpr std::size_t kMaxCopies = 4;
  using EntryOfCopy = void*(std::size_t copy);

  constexpr Hook(const char* symbol, std::string_view library, EntryOfCopy* entry_of_copy)
      : hash_(hash_of_symbol(symbol)), symbol_(symbol), library_(library), entry_of_copy_(entry_of_copy) {}

  // Null if the symbol is not interposed.
  static Hook* named(const char* symbol, std::uint64_t hash);
  // Whether the hook of a symbol with this prefix leads into the range.
  static bool any_leads_into(std::string_view prefix, AddressRange range);
  // Another object may be loaded at the same address.
  static void forget_unloaded_objects();

  const char* symbol() const { return symbol_; }

  // Where a call of the exported symbol goes. Null if the job has no definition.
  void* target_for(const void* return_address) {
    // A real function that ends by jumping to another one returns straight to us.
    const void* caller = is_ours(return_address) && running_target != nullptr ? running_target : return_address;
    for (const Route* route = routes_.load(std::memory_order_acquire); route != nullptr; route = route->next) {
      if (route->callers.contains(caller)) [[likely]]
        return route->target;
    }
    return add_route(caller);
  }

  // A function that runs the handler and always ends at `target`, or `target` itself if there are too many.
  void* entry_for(void* target);
  void* target_of_copy(std::size_t copy) const { return copies_[copy].load(std::memory_order_acquire); }

 private:
  struct Route {
    AddressRange callers;
    void* target;
    const Route* next;
  };

  [[gnu::cold]] void* add_route(const void* caller);
  // kMaxCopies if there is no room.
  std::size_t number_copy(void* target);

  std::uint64_t hash_;
  std::atomic<const Route*> routes_ = nullptr;
  const char* symbol_;
  std::string_view library_;
  EntryOfCopy* entry_of_copy_;
  std::array<std::atomic<void*>, kMaxCopies> copies_{};
};

// A handler may specialize this with a function of the same arguments. That either does the handler's work and returns
// the real function, or returns null.
template <auto kHandler>
inline constexpr auto kShortcutOf = nullptr;

template <typename Handler>
struct HandlerTraits;
template <typename ResultType, typename... Args>
struct HandlerTraits<ResultType(ResultType (*)(Args...), Args...)> {
  using Result = ResultType;
  using Function = ResultType(Args...);
  using Handler = ResultType(Function*, Args...);
  template <std::size_t Index>
  using Argument = std::tuple_element_t<Index, std::tuple<Args...>>;

  template <Handler* kHandler>
  [[gnu::noinline]] static Result run(void* target, Args... arguments) {
    const ScopedValue<const void*> running(running_target, target);
    return kHandler(reinterpret_cast<Function*>(target), arguments...);
  }

  template <Handler* kHandler, Hook* kHook, Result (*kWithoutTarget)(const char*)>
  [[gnu::always_inline]] static Result route(Args... arguments, const void* return_address) {
    void* target = kHook->target_for(return_address);
    if (target == nullptr) [[unlikely]]
      return kWithoutTarget(kHook->symbol());
    return run<kHandler>(target, arguments...);
  }

  // Out of line, so that a shortcut saves no registers.
  template <Handler* kHandler, Hook* kHook, Result (*kWithoutTarget)(const char*)>
  [[gnu::noinline]] static Result route_apart(Args... arguments, const void* return_address) {
    return route<kHandler, kHook, kWithoutTarget>(arguments..., return_address);
  }

  // It is inlined into the exported function, and so has that one's return address.
  template <Handler* kHandler, Hook* kHook, Result (*kWithoutTarget)(const char*)>
  [[gnu::always_inline]] static Result enter(Args... arguments) {
    if constexpr (std::is_null_pointer_v<decltype(kShortcutOf<kHandler>)>) {
      return route<kHandler, kHook, kWithoutTarget>(arguments..., __builtin_return_address(0));
    } else {
      if (Function* real = kShortcutOf<kHandler>(arguments...)) [[likely]]
        return real(arguments...);
      return route_apart<kHandler, kHook, kWithoutTarget>(arguments..., __builtin_return_address(0));
    }
  }

  template <Handler* kHandler, const Hook* kHook, std::size_t kCopy>
  static Result enter_copy(Args... arguments) {
    return run<kHandler>(kHook->target_of_copy(kCopy), arguments...);
  }

  template <Handler* kHandler, const Hook* kHook>
  static void* entry_of_copy(std::size_t copy) {
    static_assert(Hook::kMaxCopies == 4);
    const std::array entries{&enter_copy<kHandler, kHook, 0>, &enter_copy<kHandler, kHook, 1>,
                             &enter_copy<kHandler, kHook, 2>, &enter_copy<kHandler, kHook, 3>};
    return reinterpret_cast<void*>(entries[copy]);
  }
};

// The type and the body of a handler's exported function.
template <auto kHandler>
struct Exported : HandlerTraits<std::remove_pointer_t<decltype(kHandler)>> {};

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
#define WHYHANG_LIST_10(item, handler) WHYHANG_LIST_9(item, handler), item(handler, 9)
#define WHYHANG_LIST_11(item, handler) WHYHANG_LIST_10(item, handler), item(handler, 10)
#define WHYHANG_LIST_12(item, handler) WHYHANG_LIST_11(item, handler), item(handler, 11)
#define WHYHANG_LIST_13(item, handler) WHYHANG_LIST_12(item, handler), item(handler, 12)
#define WHYHANG_LIST_14(item, handler) WHYHANG_LIST_13(item, handler), item(handler, 13)
#define WHYHANG_TRAITS(handler) ::whyhang::interpose::Exported<handler>
#define WHYHANG_PARAMETER(handler, index) WHYHANG_TRAITS(handler)::Argument<index> argument##index
#define WHYHANG_ARGUMENT(handler, index) argument##index

// A pointer to a member function with an odd address would be taken for a virtual one.
#define WHYHANG_DEFINE_NUMBERED_HOOK(number, arity, handler, symbol)                                               \
  [[gnu::section("whyhang_hooks")]] static constinit ::whyhang::interpose::Hook row##number(                       \
      symbol, kLibrary, WHYHANG_TRAITS(handler)::entry_of_copy<handler, &row##number>);                            \
  [[gnu::visibility("default"), gnu::aligned(16)]] WHYHANG_TRAITS(handler)::Function hook##number __asm__(symbol); \
  WHYHANG_TRAITS(handler)::Result hook##number(WHYHANG_LIST_##arity(WHYHANG_PARAMETER, handler)) {                 \
    constexpr auto kEnter = WHYHANG_TRAITS(handler)::enter<handler, &row##number, without_target>;                 \
    return kEnter(WHYHANG_LIST_##arity(WHYHANG_ARGUMENT, handler));                                                \
  }
#define WHYHANG_EXPAND_NUMBER(number, ...) WHYHANG_DEFINE_NUMBERED_HOOK(number, __VA_ARGS__)

// Exports a row. It needs `kLibrary` in scope, and `without_target<Result>(symbol)` for when the job lacks the symbol.
#define WHYHANG_DEFINE_HOOK(feature, arity, handler, symbol) WHYHANG_EXPAND_NUMBER(__COUNTER__, arity, handler, symbol)
#define WHYHANG_HOOK_ROW(feature, arity, handler, symbol) ::whyhang::interpose::HookRow{feature, symbol},
// NOLINTEND(bugprone-macro-parentheses)
