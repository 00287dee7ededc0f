// The CUDA runtime's waits, and its ordering of streams.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "interpose/cuda/dependencies.h"
#include "interpose/cuda/graphs.h"
#include "interpose/recorder/recorder.h"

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

}  // namespace whyhang::interpose::cuda
