#include "interpose/torch/hooks.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <set>
#include <string>

#include "interpose/loader/hidden_result.h"
#include "interpose/loader/hook.h"
#include "interpose/python/api.h"
#include "interpose/recorder/recorder.h"
#include "interpose/replica/shortcuts.h"
#include "interpose/torch/autograd.h"
#include "interpose/torch/gloo.h"
#include "interpose/torch/groups.h"
#include "interpose/torch/hook_table.h"
#include "interpose/torch/other_backends.h"
#include "interpose/torch/ranges.h"
#include "interpose/torch/reducer.h"
#include "interpose/torch/startup.h"
#include "interpose/torch/wrappers.h"

namespace whyhang::interpose {

template <>
inline constexpr auto kShortcutOf<torch::grad_accumulator> = shorten_use;
template <>
inline constexpr auto kShortcutOf<torch::accumulate_gradient> = torch::shorten_accumulation;
template <>
inline constexpr auto kShortcutOf<torch::ddp::autograd_hook> = shorten_gradient_hook;
template <>
inline constexpr auto kShortcutOf<torch::ddp::mark_variable_ready> = shorten_marking;

}  // namespace whyhang::interpose

namespace whyhang::interpose::torch {
namespace {

// The caller was linked against another PyTorch than the loaded one. Without us the loader would have ended it too.
template <typename Result>
Result without_target(const char* symbol) {
  say(std::string("the job called ") + symbol + ", which none of its libraries has");
  std::abort();
}

// The other hooks of DDP leave a Reducer alone that this one has not seen.
void initialize_buckets(void (*real)(void*, Buckets*), void* reducer, Buckets* buckets) {
  if (can_record(Family::ddp)) {
    ddp::initialize_buckets(real, reducer, buckets);
  } else {
    real(reducer, buckets);
  }
}

constexpr std::array kRows{WHYHANG_TORCH_HOOKS(WHYHANG_HOOK_ROW)};

struct FamilyRow {
  std::string_view feature_prefix;
  std::string_view notice;
};
constexpr std::array<FamilyRow, 3> kFamilies{{
    {WHYHANG_OF_COLLECTIVES, "Gloo's collectives are not seen: some of their hooks do not fit this PyTorch"},
    {WHYHANG_OF_TRANSFERS, "Gloo's sends and receives are not seen: some of their hooks do not fit this PyTorch"},
    {WHYHANG_OF_DDP, "DDP's steps, parameters and outputs are not seen: some of its hooks do not fit this PyTorch"},
}};

// A function that PyTorch has, but inlines or binds to itself, never comes to its hook.
std::set<std::string_view> features_called_through_loader() {
  std::set<std::string_view> features;
  for (const LoadedObject& object : loaded_objects()) {
    const std::string_view file = std::string_view(object.path).substr(object.path.rfind('/') + 1);
    if (!file.empty() && !file.starts_with(kLibrary) && !file.starts_with("libtorch_python")) continue;
    for (const char* name : imported_names(reinterpret_cast<const void*>(object.range.begin))) {
      if (std::strncmp(name, "_ZN4c10d", 8) != 0 && std::strncmp(name, "_ZN5torch8autograd", 18) != 0) continue;
      for (const HookRow& row : kRows) {
        if (std::strcmp(name, row.symbol) == 0) features.insert(row.feature);
      }
    }
  }
  return features;
}

// A bit for each family that lacks nothing, and one more so that the result is never zero.
unsigned find_whole_families() {
  const std::set<std::string_view> attached = features_called_through_loader();
  unsigned whole = 1U << kFamilies.size();
  for (std::size_t family = 0; family < kFamilies.size(); ++family) {
    const auto is_missing = [&](const HookRow& row) {
      return row.feature.starts_with(kFamilies[family].feature_prefix) && !attached.contains(row.feature);
    };
    if (std::ranges::none_of(kRows, is_missing)) whole |= 1U << family;
  }
  return whole;
}

}  // namespace

WHYHANG_TORCH_HOOKS(WHYHANG_DEFINE_HOOK)

bool can_record(Family family) {
  static constinit std::atomic<unsigned> whole_families = 0;
  if (whole_families == 0) whole_families = find_whole_families();
  const auto index = static_cast<std::size_t>(family);
  const bool is_whole = (whole_families >> index & 1U) != 0;
  if (!is_whole) record_notice(kFamilies[index].notice);
  return is_whole;
}

void record_missing_torch_hooks() {
  if (count_occurrence(trace::Hash().add("torch hooks").value()) != 0) return;
  record_missing_hooks(kRows, kLibrary);
  // The hook that would ask may be the one that is never called. A program in C++ has no DDP to miss.
  for (std::size_t family = 0; python().complete && family < kFamilies.size(); ++family)
    can_record(static_cast<Family>(family));
}

}  // namespace whyhang::interpose::torch
