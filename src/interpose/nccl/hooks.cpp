#include <string>

#include "interpose/loader/hook.h"
#include "interpose/nccl/communicators.h"
#include "interpose/nccl/hook_table.h"
#include "interpose/nccl/operations.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose::nccl {
namespace {

using enum trace::Operation;

template <typename Result>
Result without_target(const char* symbol) {
  say(std::string("the job called ") + symbol + ", which none of its libraries has; it needs a newer NCCL");
  return ncclInvalidUsage;
}

}  // namespace

WHYHANG_NCCL_HOOKS(WHYHANG_DEFINE_HOOK)

}  // namespace whyhang::interpose::nccl
