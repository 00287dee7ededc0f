// GCC before version 15 makes no tail call to a function that returns through hidden storage, and the call in its place
// is up to half of what a shortcut costs. On x86-64 the address of that storage is the first argument and the return
// value, so a hook with a shortcut is exported as taking and returning that pointer.
#pragma once

#ifdef __x86_64__

#include <new>

#include "interpose/loader/cxx_types.h"
#include "interpose/loader/hook.h"

namespace whyhang::interpose {

template <std::size_t kWords, typename First, typename... Rest,
          Returned<kWords> (*kHandler)(Returned<kWords> (*)(First*, Rest...), First*, Rest...)>
  requires(!std::is_null_pointer_v<decltype(kShortcutOf<kHandler>)>)
struct Exported<kHandler> : HandlerTraits<std::remove_pointer_t<decltype(kHandler)>> {
  using Traits = HandlerTraits<std::remove_pointer_t<decltype(kHandler)>>;
  using Result = Returned<kWords>*;
  // It travels in two registers, and keeps the arity that the hook table gives.
  struct Leading {
    Result result;
    First* first;
  };
  using Function = Result(Leading, Rest...);
  template <std::size_t Index>
  using Argument = std::tuple_element_t<Index, std::tuple<Leading, Rest...>>;

  template <Hook* kHook, Returned<kWords> (*kWithoutTarget)(const char*)>
  [[gnu::noinline]] static Result route_into(Result result, First* first, Rest... rest, const void* return_address) {
    return new (result) auto(Traits::template route<kHandler, kHook, kWithoutTarget>(first, rest..., return_address));
  }

  template <auto, Hook* kHook, Returned<kWords> (*kWithoutTarget)(const char*)>
  [[gnu::always_inline]] static Result enter(Leading leading, Rest... rest) {
    const auto [result, first] = leading;
    if (void* real = reinterpret_cast<void*>(kShortcutOf<kHandler>(first, rest...))) [[likely]]
      return reinterpret_cast<Result (*)(Result, First*, Rest...)>(real)(result, first, rest...);
    return route_into<kHook, kWithoutTarget>(result, first, rest..., __builtin_return_address(0));
  }
};

}  // namespace whyhang::interpose

#endif
