#include "interpose/torch/hooks.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <map>
#include <string>

#include "interpose/core/hook.h"
#include "interpose/core/python_api.h"
#include "interpose/core/recorder.h"
#include "interpose/torch/autograd.h"
#include "interpose/torch/gloo.h"
#include "interpose/torch/groups.h"
#include "interpose/torch/hook_table.h"
#include "interpose/torch/reducer.h"
#include "interpose/torch/startup.h"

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
bool is_called_through_loader(const char* symbol) {
  const void* definition = find_real_symbol(symbol, kLibrary);
  if (definition == nullptr) return false;
  return imported_version(definition, symbol) || std::ranges::any_of(loaded_objects(), [&](const LoadedObject& object) {
           const auto* start = reinterpret_cast<const void*>(object.range.begin);
           return (object.path.empty() || object.soname.starts_with("libtorch_python")) &&
                  imported_version(start, symbol);
         });
}

bool has_every_feature(std::string_view prefix) {
  std::map<std::string_view, bool> attached;
  for (const HookRow& row : kRows) {
    if (!row.feature.starts_with(prefix)) continue;
    bool& found = attached[row.feature];
    found = found || is_called_through_loader(row.symbol);
  }
  return std::ranges::all_of(attached, [](const auto& feature) { return feature.second; });
}

}  // namespace

WHYHANG_TORCH_HOOKS(WHYHANG_DEFINE_HOOK)

bool can_record(Family family) {
  enum Answer : std::uint8_t { kNotAsked, kYes, kNo };
  static constinit std::array<std::atomic<Answer>, kFamilies.size()> answers{};
  const auto index = static_cast<std::size_t>(family);
  if (answers[index] == kNotAsked) answers[index] = has_every_feature(kFamilies[index].feature_prefix) ? kYes : kNo;
  if (answers[index] == kNo) record_notice(kFamilies[index].notice);
  return answers[index] == kYes;
}

void record_missing_torch_hooks() {
  if (count_occurrence(trace::Hash().add("torch hooks").value()) != 0) return;
  record_missing_hooks(kRows, kLibrary);
  // The hook that would ask may be the one that is never called. A program in C++ has no DDP to miss.
  for (std::size_t family = 0; python().complete && family < kFamilies.size(); ++family)
    can_record(static_cast<Family>(family));
}

}  // namespace whyhang::interpose::torch
