// The CUDA runtime's waits, and its ordering of streams.
#include <cuda_runtime_api.h>
#include <cupti_result.h>

#include <cstddef>
#include <string>

#include "interpose/cuda/dependencies.h"
#include "interpose/cuda/graphs.h"
#include "interpose/cuda/kernels.h"
#include "interpose/loader/hook.h"
#include "interpose/recorder/recorder.h"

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

// `behind` is asked only while there is a trace.
template <typename Behind, typename... Args>
cudaError_t wait_for_device(const Behind& behind, Runtime<Args...> real, std::type_identity_t<Args>... arguments) {
  trace::Writer* writer = recorder();
  if (writer == nullptr) return real(arguments...);
  ScopedWait wait(*writer, {.behind = behind(), .kind = trace::WaitKind::device});
  wait.succeeded();  // an error from here is the device's, not a peer's
  return real(arguments...);
}

// Code that was compiled for per-thread default streams calls functions of its own, in which null means that stream.
template <bool kPerThread>
struct Streams {
  static cudaStream_t meant_by(cudaStream_t stream) {
    return kPerThread && stream == nullptr ? CU_STREAM_PER_THREAD : stream;
  }

  static cudaError_t synchronize(Runtime<cudaStream_t> real, cudaStream_t stream) {
    return wait_for_device([&] { return behind_stream(meant_by(stream)); }, real, stream);
  }
  static cudaError_t copy(Runtime<void*, const void*, std::size_t, cudaMemcpyKind> real, void* target,
                          const void* source, std::size_t bytes, cudaMemcpyKind kind) {
    if (kind == cudaMemcpyDeviceToDevice) return real(target, source, bytes, kind);
    return wait_for_device([] { return behind_stream(meant_by(nullptr)); }, real, target, source, bytes, kind);
  }
  // A copy to pageable memory returns only when it is done.
  static cudaError_t copy_async(Runtime<void*, const void*, std::size_t, cudaMemcpyKind, cudaStream_t> real,
                                void* target, const void* source, std::size_t bytes, cudaMemcpyKind kind,
                                cudaStream_t stream) {
    if (kind != cudaMemcpyDeviceToHost && kind != cudaMemcpyDefault) return real(target, source, bytes, kind, stream);
    return wait_for_device([&] { return behind_stream(meant_by(stream)); }, real, target, source, bytes, kind, stream);
  }
  template <typename... Flags>
  static cudaError_t record_event(Runtime<cudaEvent_t, cudaStream_t, Flags...> real, cudaEvent_t event,
                                  cudaStream_t stream, Flags... flags) {
    expect_event_record(event);
    const cudaError_t result = real(event, stream, flags...);
    if (result == cudaSuccess) note_event_record(event, meant_by(stream));
    return result;
  }
  static cudaError_t wait_event(Runtime<cudaStream_t, cudaEvent_t, unsigned> real, cudaStream_t stream,
                                cudaEvent_t event, unsigned flags) {
    const cudaError_t result = real(stream, event, flags);
    if (result == cudaSuccess) note_stream_wait(meant_by(stream), event);
    return result;
  }
  static cudaError_t launch_graph(Runtime<cudaGraphExec_t, cudaStream_t> real, cudaGraphExec_t executable,
                                  cudaStream_t stream) {
    return launch_graph_on(meant_by(stream), real, executable, stream);
  }
};

inline cudaError_t synchronize_device(Runtime<> real) { return wait_for_device(behind_current_device, real); }

inline cudaError_t synchronize_event(Runtime<cudaEvent_t> real, cudaEvent_t event) {
  return wait_for_device([&] { return behind_event(event); }, real, event);
}

inline cudaError_t destroy_event(Runtime<cudaEvent_t> real, cudaEvent_t event) {
  forget_event(event);
  return real(event);
}

inline cudaError_t destroy_stream(Runtime<cudaStream_t> real, cudaStream_t stream) {
  forget_stream(stream);
  return real(stream);
}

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
