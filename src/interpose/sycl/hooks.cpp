#include <string>

#include "interpose/loader/hook.h"
#include "interpose/recorder/recorder.h"
#include "interpose/sycl/kernels.h"
#include "interpose/sycl/queues.h"

// clang-format off
#define WHYHANG_SYCL_HOOKS(X) \
  X("", 14, Call::enter<create_program>,         "urProgramCreateWithIL") \
  X("", 14, Call::enter<create_kernel>,          "urKernelCreate") \
  X("", 14, Call::enter<adopt_native_kernel>,    "urKernelCreateWithNativeHandle") \
  X("", 14, Call::enter<set_value>,              "urKernelSetArgValue") \
  X("", 14, Call::enter<launch>,                 "urEnqueueKernelLaunch") \
  X("", 14, Call::enter<launch_cooperatively>,   "urEnqueueCooperativeKernelLaunchExp") \
  X("", 14, Call::enter<launch_with_properties>, "urEnqueueKernelLaunchCustomExp") \
  X("", 14, Call::enter<launch_with_arguments>,  "urEnqueueKernelLaunchWithArgsExp") \
  X("", 14, Call::enter<wait_for_device>,        "urEventWait") \
  X("", 14, Call::enter<wait_for_device>,        "urQueueFinish") \
  X("", 14, Call::enter<release_queue>,          "urQueueRelease")
// clang-format on

namespace whyhang::interpose::sycl {
namespace {

constexpr std::string_view kLibrary = "libur_loader";

template <typename Result>
Result without_target(const char* symbol) {
  say(std::string("the job called ") + symbol + ", which none of its libraries has; it needs another SYCL runtime");
  return kUninitialized;
}

}  // namespace

WHYHANG_SYCL_HOOKS(WHYHANG_DEFINE_HOOK)

}  // namespace whyhang::interpose::sycl
