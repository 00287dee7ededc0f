// What `nvcc --default-stream per-thread` calls: here a null stream is the thread's own. Launches are with their twins.

#include <cuda_runtime_api.h>

#include "core/context.h"

using emulator::or_per_thread;

extern "C" {

cudaError_t cudaStreamQuery_ptsz(cudaStream_t stream) { return cudaStreamQuery(or_per_thread(stream)); }
cudaError_t cudaStreamSynchronize_ptsz(cudaStream_t stream) { return cudaStreamSynchronize(or_per_thread(stream)); }

cudaError_t cudaStreamWaitEvent_ptsz(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return cudaStreamWaitEvent(or_per_thread(stream), event, flags);
}

cudaError_t cudaEventRecord_ptsz(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecord(event, or_per_thread(stream));
}

cudaError_t cudaEventRecordWithFlags_ptsz(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return cudaEventRecordWithFlags(event, or_per_thread(stream), flags);
}

cudaError_t cudaStreamBeginCapture_ptsz(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return cudaStreamBeginCapture(or_per_thread(stream), mode);
}

cudaError_t cudaStreamEndCapture_ptsz(cudaStream_t stream, cudaGraph_t* graph) {
  return cudaStreamEndCapture(or_per_thread(stream), graph);
}

cudaError_t cudaStreamIsCapturing_ptsz(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamIsCapturing(or_per_thread(stream), status);
}

cudaError_t cudaMemsetAsync_ptsz(void* target, int value, size_t bytes, cudaStream_t stream) {
  return cudaMemsetAsync(target, value, bytes, or_per_thread(stream));
}

cudaError_t cudaMemset_ptds(void* target, int value, size_t bytes) {
  return cudaMemsetAsync(target, value, bytes, cudaStreamPerThread);
}

cudaError_t cudaMemcpyAsync_ptsz(void* target, const void* source, size_t bytes, cudaMemcpyKind kind,
                                 cudaStream_t stream) {
  return cudaMemcpyAsync(target, source, bytes, kind, or_per_thread(stream));
}

cudaError_t cudaMemcpy_ptds(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t error = cudaMemcpyAsync(target, source, bytes, kind, cudaStreamPerThread);
  return error ? error : cudaStreamSynchronize(cudaStreamPerThread);
}

}  // extern "C"
