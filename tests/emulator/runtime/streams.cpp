#include <cuda_runtime_api.h>

#include <utility>

#include "core/device.h"
#include "core/event.h"
#include "runtime/errors.h"

using namespace emulator;

namespace {

Event& event_of(cudaEvent_t handle) { return *reinterpret_cast<Event*>(handle); }

cudaError_t query(const Marker& marker) {
  if (!marker.reached()) return cudaErrorNotReady;
  return marker.stream ? report(device(marker.stream->options().device).fault) : cudaSuccess;
}

cudaError_t synchronize(const Marker& marker) {
  marker.wait();
  return query(marker);
}

cudaError_t create_stream(cudaStream_t* stream, unsigned flags, int priority) {
  *stream = handle_of(current_device().create_stream(priority, (flags & cudaStreamNonBlocking) != 0));
  return cudaSuccess;
}

cudaError_t create_event(cudaEvent_t* event, unsigned flags) {
  *event = reinterpret_cast<cudaEvent_t>(new Event((flags & cudaEventDisableTiming) == 0));
  return cudaSuccess;
}

cudaError_t record(cudaEvent_t event, cudaStream_t stream) {
  if (!event) return report(cudaErrorInvalidResourceHandle);
  event_of(event).record(stream_of(stream));
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return create_stream(stream, cudaStreamDefault, 0); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) { return create_stream(stream, flags, 0); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  return create_stream(stream, flags, priority);
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  Stream& stream = stream_of(handle);
  if (stream.options().is_default) return report(cudaErrorInvalidResourceHandle);
  device(stream.options().device).destroy_stream(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  *priority = stream_of(stream).options().priority;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return query(stream_of(stream).end()); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return synchronize(stream_of(stream).end()); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  if (!event) return report(cudaErrorInvalidResourceHandle);
  stream_of(stream).wait_for(event_of(event).latest().marker);
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  stream_of(stream).enqueue([=] { function(data); });
  return cudaSuccess;
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned) {
  stream_of(stream).enqueue([=] { callback(stream, cudaSuccess, data); });
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return create_event(event, cudaEventDefault); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) { return create_event(event, flags); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return record(event, stream); }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) { return record(event, stream); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  if (!event) return report(cudaErrorInvalidResourceHandle);
  delete &event_of(event);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return event ? query(event_of(event).latest().marker) : report(cudaErrorInvalidResourceHandle);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return event ? synchronize(event_of(event).latest().marker) : report(cudaErrorInvalidResourceHandle);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start || !end) return report(cudaErrorInvalidResourceHandle);
  const Event::Recording from = event_of(start).latest();
  const Event::Recording to = event_of(end).latest();
  if (!from.time || !to.time) return report(cudaErrorInvalidResourceHandle);
  if (!from.marker.reached() || !to.marker.reached()) return cudaErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(*to.time - *from.time).count();
  return cudaSuccess;
}

// No capture can begin, so no stream is ever in one.

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t, cudaStreamCaptureStatus* status, unsigned long long*, cudaGraph_t*,
                                     const cudaGraphNode_t**,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData**,
#endif
                                     size_t*) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  thread_local cudaStreamCaptureMode current = cudaStreamCaptureModeGlobal;
  std::swap(current, *mode);
  return cudaSuccess;
}
