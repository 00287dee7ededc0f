#include "interpose/paddle/hooks.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>

#include "interpose/loader/hook.h"
#include "interpose/paddle/collectives.h"
#include "interpose/paddle/hook_table.h"
#include "interpose/paddle/reducer.h"
#include "interpose/recorder/recorder.h"
#include "paddle_modules.h"  // generated

namespace whyhang::interpose::paddle {
namespace {

// Without us the loader would have ended the caller too.
template <typename Result>
Result without_target(const char* symbol) {
  say(std::string("the job called ") + symbol + ", which none of its libraries has");
  std::abort();
}

constexpr std::array kRows{WHYHANG_PADDLE_HOOKS(WHYHANG_HOOK_ROW)};

}  // namespace

constinit Adapter adapter(kPaddleModules);

WHYHANG_PADDLE_HOOKS(WHYHANG_DEFINE_HOOK)

bool has_all_hooks(std::string_view of_family) {
  const auto is_found = [](std::string_view feature) {
    return std::ranges::any_of(kRows, [&](const HookRow& row) {
      return row.feature == feature && find_real_symbol(row.symbol, kLibrary) != nullptr;
    });
  };
  const bool has_all = std::ranges::all_of(
      kRows, [&](const HookRow& row) { return !row.feature.starts_with(of_family) || is_found(row.feature); });
  if (!has_all)
    record_notice(std::string(of_family) + "calls are not seen: some of their hooks do not fit this Paddle");
  return has_all;
}

}  // namespace whyhang::interpose::paddle
