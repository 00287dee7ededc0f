#include "interpose/torch/hooks.h"

#include <array>
#include <cstdlib>
#include <string>

#include "interpose/core/hook.h"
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

}  // namespace

WHYHANG_TORCH_HOOKS(WHYHANG_DEFINE_HOOK)

void record_missing_torch_hooks() {
  static constexpr std::array kRows{WHYHANG_TORCH_HOOKS(WHYHANG_HOOK_ROW)};
  record_missing_hooks(kRows, kLibrary);
}

}  // namespace whyhang::interpose::torch
