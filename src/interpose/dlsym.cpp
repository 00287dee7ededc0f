// Wraps dlsym, so that a function that is looked up by name is hooked like one that is linked, and so that our exports
// do not make a function seem to exist.
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <exception>

#include "interpose/loader/hook.h"
#include "interpose/mpi/hooks.h"
#include "interpose/nccl/profiler/loading.h"
#include "interpose/oneccl/hooks.h"

namespace whyhang::interpose {
namespace {

struct Answer {
  void* address;
  Dlsym* pass_to;  // if set, this function answers instead
};

// It may belong to another preloaded library, which must keep working.
template <typename Function>
Function* next_definition(std::atomic<Function*>& known, const char* symbol) {
  Function* function = known.load(std::memory_order_relaxed);
  if (function == nullptr) {
    function = reinterpret_cast<Function*>(system_dlsym()(RTLD_NEXT, symbol));
    known.store(function, std::memory_order_relaxed);
  }
  return function;
}

// The C library's functions may not be safe to call yet.
bool starts_with(const char* symbol, std::string_view prefix) {
  return std::ranges::all_of(prefix, [&](char letter) { return *symbol++ == letter; });
}

// For a search that starts in the global scope, where our export hides whether the job has the symbol.
Answer answer_without_our_export(Hook& hook, const char* symbol, const void* scope) {
  if (void* target = find_in_scope_of(scope, symbol)) return {hook.entry_for(target), nullptr};
  system_dlsym()(RTLD_NEXT, symbol);  // fails, and so leaves the message for dlerror()
  return {nullptr, nullptr};
}

Answer answer_for_hook(Hook& hook, void* handle, const char* symbol, const void* caller, Dlsym* next) {
  if (handle == RTLD_NEXT) {
    // A library that asks this is a wrapper, and the call has passed our hook already. Only the program is before us.
    const auto object = object_at(caller);
    if (!object || !object->path.empty()) return {nullptr, next};
    return answer_without_our_export(hook, symbol, nullptr);
  }
  const bool is_plain = handle == RTLD_DEFAULT || is_a_hook(reinterpret_cast<void*>(next));
  void* found = (is_plain ? system_dlsym() : next)(handle, symbol);
  if (is_ours(found)) return answer_without_our_export(hook, symbol, handle == RTLD_DEFAULT ? caller : nullptr);
  if (found == nullptr || handle == RTLD_DEFAULT) return {found, nullptr};
  return {hook.entry_for(found), nullptr};
}

// Null if the lookup is to be passed on.
void* redirected_entry(Redirection& redirection, void* handle, const char* symbol, const void* caller) {
  if (handle == RTLD_NEXT) return nullptr;
  if (redirection.has_begun()) redirection.reach_new_objects();
  if (!starts_with(symbol, redirection.prefix())) return nullptr;
  void* found = handle == RTLD_DEFAULT ? find_in_scope_of(caller, symbol) : system_dlsym()(handle, symbol);
  void* entry = redirection.entry_for(symbol, found);
  return entry != found ? entry : nullptr;
}

}  // namespace

// For an unrelated symbol this allocates nothing and calls nothing that another library might have replaced, unless the
// process has started MPI or oneCCL.
[[gnu::used]] Answer answer_dlsym(void* handle, const char* symbol, const void* caller) __asm__("whyhang_answer_dlsym");
Answer answer_dlsym(void* handle, const char* symbol, const void* caller) {
  static constinit std::atomic<Dlsym*> known = nullptr;
  Dlsym* next = next_definition(known, "dlsym");
  if (symbol == nullptr) return {nullptr, next};
  const std::uint64_t hash = hash_of_symbol(symbol);
  constexpr std::uint64_t kTelltaleHash = hash_of_symbol(nccl::profiler::kTelltaleLookup);
  try {
    if (hash == kTelltaleHash) nccl::profiler::prepare_loading(symbol, caller);
    if (starts_with(symbol, nccl::profiler::kPluginLookup)) {
      if (const auto plugin = nccl::profiler::look_up_plugin(handle, symbol, next)) return {*plugin, nullptr};
    }
    Hook* hook = Hook::named(symbol, hash);
    if (hook != nullptr) return answer_for_hook(*hook, handle, symbol, caller, next);
    for (Redirection* redirection : {&mpi::redirection, &oneccl::redirection}) {
      if (void* entry = redirected_entry(*redirection, handle, symbol, caller)) return {entry, nullptr};
    }
  } catch (const std::exception&) {  // out of memory
    return {nullptr, next};
  }
  return {nullptr, next};
}

[[gnu::visibility("default")]] int close_library(void* handle) __asm__("dlclose");
int close_library(void* handle) {
  static constinit std::atomic<int (*)(void*)> known = nullptr;
  const int result = next_definition(known, "dlclose")(handle);
  Hook::forget_unloaded_objects();
  return result;
}

}  // namespace whyhang::interpose

// dlsym takes the scope to search, and the meaning of RTLD_NEXT, from its return address. So the next one must be
// reached by a jump, which C++ cannot promise. On other processors dlsym is not wrapped.
#if defined(__x86_64__)
__asm__(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, @function
  .p2align 4
dlsym:
  .cfi_startproc
  endbr64
  mov (%rsp), %rdx
  sub $24, %rsp
  .cfi_adjust_cfa_offset 24
  mov %rdi, (%rsp)
  mov %rsi, 8(%rsp)
  call whyhang_answer_dlsym
  mov (%rsp), %rdi
  mov 8(%rsp), %rsi
  add $24, %rsp
  .cfi_adjust_cfa_offset -24
  test %rdx, %rdx
  jz 1f
  jmp *%rdx
1:
  ret
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");
#elif defined(__aarch64__)
__asm__(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, %function
  .p2align 4
dlsym:
  .cfi_startproc
  hint 34  // bti c
  stp x29, x30, [sp, -32]!
  .cfi_def_cfa_offset 32
  .cfi_offset x29, -32
  .cfi_offset x30, -24
  mov x29, sp
  stp x0, x1, [sp, 16]
  mov x2, x30
  bl whyhang_answer_dlsym
  mov x16, x1
  cbz x16, 1f
  ldp x0, x1, [sp, 16]
1:
  ldp x29, x30, [sp], 32
  .cfi_def_cfa_offset 0
  .cfi_restore x29
  .cfi_restore x30
  cbz x16, 2f
  br x16
2:
  ret
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");
#endif
