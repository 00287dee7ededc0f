#include "interpose/loader/hook.h"

#include <algorithm>
#include <map>
#include <string>

#include "interpose/os/unnoticed.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose {

// The linker defines both.
[[gnu::visibility("hidden")]] extern Hook first_hook[] __asm__("__start_whyhang_hooks");
[[gnu::visibility("hidden")]] extern Hook end_of_hooks[] __asm__("__stop_whyhang_hooks");

namespace {

constinit std::atomic<bool> any_hook_used = false;
constinit std::atomic<std::uint64_t> unloads_seen = 0;

std::span<Hook> all_hooks() { return {+first_hook, +end_of_hooks}; }

}  // namespace

Hook* Hook::named(const char* symbol, std::uint64_t hash) {
  for (Hook& hook : all_hooks()) {
    if (hook.hash_ == hash && std::string_view(hook.symbol_) == symbol) return &hook;
  }
  return nullptr;
}

bool Hook::any_leads_into(std::string_view prefix, AddressRange range) {
  return std::ranges::any_of(all_hooks(), [&](const Hook& hook) {
    return std::string_view(hook.symbol_).starts_with(prefix) &&
           std::ranges::any_of(hook.copies_, [&](const auto& target) { return range.contains(target.load()); });
  });
}

// Routes are not freed, since other threads may be reading them.
void Hook::forget_unloaded_objects() {
  if (!any_hook_used) return;
  const std::uint64_t unloads = count_of_unloads();
  if (unloads_seen.exchange(unloads) == unloads) return;
  for (Hook& hook : all_hooks()) {
    hook.routes_ = nullptr;
    for (std::atomic<void*>& copy : hook.copies_) {
      void* target = copy;
      if (target != nullptr && segment_at(target).end == 0) copy.compare_exchange_strong(target, nullptr);
    }
  }
}

void* Hook::entry_for(void* target) {
  const std::size_t copy = number_copy(target);
  if (copy < kMaxCopies) return entry_of_copy_(copy);
  static std::atomic_flag said;
  const std::string text = "calls into some copies of " + std::string(library_) + " are not seen: too many are loaded";
  if (!said.test_and_set()) say(text);
  record_notice(text);
  return target;
}

// Failure is not remembered, since the library may be loaded later.
void* Hook::add_route(const void* caller) {
  const Unnoticed unnoticed;
  void* target = find_callee(caller, symbol_, library_);
  if (target == nullptr) return nullptr;
  number_copy(target);
  const auto object = object_at(caller);  // none for code made at run time
  const auto place = reinterpret_cast<std::uintptr_t>(caller);
  auto* route = new Route{object ? object->range : AddressRange{place, place + 1}, target, routes_};
  while (!routes_.compare_exchange_weak(route->next, route)) {
  }
  return target;
}

std::size_t Hook::number_copy(void* target) {
  any_hook_used = true;
  for (std::size_t copy = 0; copy < kMaxCopies; ++copy) {
    if (copies_[copy] == target) return copy;
  }
  for (std::size_t copy = 0; copy < kMaxCopies; ++copy) {
    void* held = nullptr;
    if (copies_[copy].compare_exchange_strong(held, target) || held == target) return copy;
  }
  return kMaxCopies;
}

void record_missing_hooks(std::span<const HookRow> rows, std::string_view library) {
  std::map<std::string_view, bool> attached;
  for (const HookRow& row : rows) {
    if (row.feature.empty()) continue;
    bool& found = attached[row.feature];
    found = found || find_real_symbol(row.symbol, library) != nullptr;
  }
  for (const auto& [feature, found] : attached) {
    if (!found) record_notice("not seen in this version of " + std::string(library) + ": " + std::string(feature));
  }
}

}  // namespace whyhang::interpose
