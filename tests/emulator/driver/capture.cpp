// Questions about stream capture. Captures begin and end in the runtime.

#include "core/capture.h"

#include <cuda.h>

#include "driver/calls.h"

using namespace emulator;

// The header declares only the newest version.
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                              CUgraph* graph, const CUgraphNode** dependencies, size_t* count) {
  if (!status) return CUDA_ERROR_INVALID_VALUE;
  return with_stream(handle, [&](Stream& stream) {
    CaptureInfo info;
    if (const cudaError_t error = describe_capture(stream, info)) return error;
    *status = static_cast<CUstreamCaptureStatus>(info.status);
    if (id) *id = info.id;
    if (graph) *graph = reinterpret_cast<CUgraph>(info.graph);
    if (dependencies) *dependencies = reinterpret_cast<const CUgraphNode*>(info.dependencies);
    if (count) *count = info.dependency_count;
    return cudaSuccess;
  });
}

#if CUDA_VERSION >= 12030
extern "C" CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                              CUgraph* graph, const CUgraphNode** dependencies,
                                              const CUgraphEdgeData** edges, size_t* count) {
  if (edges && !dependencies) return CUDA_ERROR_INVALID_VALUE;
  if (edges) *edges = nullptr;
  return cuStreamGetCaptureInfo_v2(stream, status, id, graph, dependencies, count);
}
#endif

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return cuStreamGetCaptureInfo_v2(stream, status, nullptr, nullptr, nullptr, nullptr);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  if (const CUresult error = check_initialized()) return error;
  auto exchanged = static_cast<cudaStreamCaptureMode>(*mode);
  const cudaError_t result = exchange_capture_mode(exchanged);
  *mode = static_cast<CUstreamCaptureMode>(exchanged);
  return as_result(result);
}
