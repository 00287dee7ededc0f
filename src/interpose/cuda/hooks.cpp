#include <cupti_result.h>

#include <string>

#include "interpose/cuda/kernels.h"
#include "interpose/cuda/runtime.h"
#include "interpose/loader/hook.h"

// clang-format off
#define WHYHANG_CUDA_HOOKS(X) \
  X("", 0, synchronize_device,                "cudaDeviceSynchronize") \
  X("", 1, synchronize_event,                 "cudaEventSynchronize") \
  X("", 1, Legacy::synchronize,               "cudaStreamSynchronize") \
  X("", 1, PerThread::synchronize,            "cudaStreamSynchronize_ptsz") \
  X("", 4, Legacy::copy,                      "cudaMemcpy") \
  X("", 4, PerThread::copy,                   "cudaMemcpy_ptds") \
  X("", 5, Legacy::copy_async,                "cudaMemcpyAsync") \
  X("", 5, PerThread::copy_async,             "cudaMemcpyAsync_ptsz") \
  X("", 2, Legacy::record_event<>,            "cudaEventRecord") \
  X("", 2, PerThread::record_event<>,         "cudaEventRecord_ptsz") \
  X("", 3, Legacy::record_event<unsigned>,    "cudaEventRecordWithFlags") \
  X("", 3, PerThread::record_event<unsigned>, "cudaEventRecordWithFlags_ptsz") \
  X("", 3, Legacy::wait_event,                "cudaStreamWaitEvent") \
  X("", 3, PerThread::wait_event,             "cudaStreamWaitEvent_ptsz") \
  X("", 1, destroy_event,                     "cudaEventDestroy") \
  X("", 1, destroy_stream,                    "cudaStreamDestroy") \
  X("", 2, end_capture,                       "cudaStreamEndCapture") \
  X("", 2, end_capture,                       "cudaStreamEndCapture_ptsz") \
  X("", 5, instantiate,                       "cudaGraphInstantiate") \
  X("", 5, instantiate,                       "cudaGraphInstantiateWithFlags") \
  X("", 5, instantiate,                       "cudaGraphInstantiateWithParams") \
  X("", 5, instantiate,                       "cudaGraphInstantiateWithParams_ptsz") \
  X("", 4, update_executable,                 "cudaGraphExecUpdate") \
  X("", 2, clone_graph,                       "cudaGraphClone") \
  X("", 5, add_child_graph,                   "cudaGraphAddChildGraphNode") \
  X("", 1, destroy_graph,                     "cudaGraphDestroy") \
  X("", 1, destroy_graph,                     "cudaGraphExecDestroy") \
  X("", 2, Legacy::launch_graph,              "cudaGraphLaunch") \
  X("", 2, PerThread::launch_graph,           "cudaGraphLaunch_ptsz") \
  X("", 2, allocate,                          "cudaMalloc")

#define WHYHANG_CUPTI_HOOKS(X) \
  X("", 3, subscribe_for_the_job<>,           "cuptiSubscribe") \
  X("", 4, subscribe_for_the_job<void*>,      "cuptiSubscribe_v2")
// clang-format on

namespace whyhang::interpose::cuda {
namespace {

constexpr std::string_view kLibrary = "libcudart";
using Legacy = Streams<false>;
using PerThread = Streams<true>;

template <typename Result>
Result without_target(const char* symbol) {
  say(std::string("the job called ") + symbol + ", which none of its libraries has; it needs a newer CUDA runtime");
  return cudaErrorNotSupported;
}

}  // namespace

WHYHANG_CUDA_HOOKS(WHYHANG_DEFINE_HOOK)

namespace cupti {
namespace {

constexpr std::string_view kLibrary = "libcupti";

template <typename Result>
Result without_target(const char*) {
  return CUPTI_ERROR_NOT_SUPPORTED;
}

template <typename... Tail>
CUptiResult subscribe_for_the_job(CUptiResult (*real)(void*, void*, void*, Tail...), void* subscriber, void* callback,
                                  void* user_data, Tail... tail) {
  leave_cupti_to_the_job();
  return real(subscriber, callback, user_data, tail...);
}

}  // namespace

WHYHANG_CUPTI_HOOKS(WHYHANG_DEFINE_HOOK)

}  // namespace cupti

}  // namespace whyhang::interpose::cuda
