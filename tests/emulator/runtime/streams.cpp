#include <cuda_runtime_api.h>

#include "core/completion.h"
#include "core/context.h"
#include "runtime/errors.h"

using namespace emulator;

namespace {

cudaError_t create_stream(cudaStream_t* stream, unsigned flags, int priority) {
  *stream = handle_of(current_device().create_stream(priority, (flags & cudaStreamNonBlocking) != 0));
  return cudaSuccess;
}

cudaError_t create_event(cudaEvent_t* event, unsigned flags) {
  *event = handle_of(*new Event(current_device().index(), (flags & cudaEventDisableTiming) == 0));
  return cudaSuccess;
}

cudaError_t record(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  if (!event) return report(cudaErrorInvalidResourceHandle);
  return report(event_of(event).record(stream_of(stream), flags == cudaEventRecordExternal));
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
  if (is_default_handle(handle)) return report(cudaErrorInvalidResourceHandle);
  device(stream.options().device).destroy_stream(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  *priority = stream_of(stream).options().priority;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return report(query(stream_of(stream))); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return report(synchronize(stream_of(stream))); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  if (!event) return report(cudaErrorInvalidResourceHandle);
  return report(event_of(event).hold_back(stream_of(stream), flags == cudaEventWaitExternal));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return report(submit_work(stream_of(stream), [=] { function(data); }));
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned) {
  if (const auto capture = capture_point(stream_of(stream)).capture) {
    return report(capture->fail(cudaErrorStreamCaptureUnsupported));
  }
  return report(submit_work(stream_of(stream), [=] { callback(stream, cudaSuccess, data); }));
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return create_event(event, cudaEventDefault); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) { return create_event(event, flags); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return record(event, stream, 0); }

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return record(event, stream, flags);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  if (!event) return report(cudaErrorInvalidResourceHandle);
  delete &event_of(event);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return report(event ? query(event_of(event)) : cudaErrorInvalidResourceHandle);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return report(event ? synchronize(event_of(event)) : cudaErrorInvalidResourceHandle);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start || !end) return report(cudaErrorInvalidResourceHandle);
  const Event::Recording from = event_of(start).latest();
  const Event::Recording to = event_of(end).latest();
  if (from.captured.capture || to.captured.capture) return report(cudaErrorCapturedEvent);
  if (!from.time || !to.time) return report(cudaErrorInvalidResourceHandle);
  if (!from.marker.reached() || !to.marker.reached()) return cudaErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(*to.time - *from.time).count();
  return cudaSuccess;
}
