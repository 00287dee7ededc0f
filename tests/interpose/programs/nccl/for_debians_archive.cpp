// What Debian's libnccl_static.a needs beyond the emulator: it is built for CUDA 12 and a newer C library.
#include <cuda_runtime_api.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "core/stub.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

// NCCL reads the name, which comes first in both versions, and the compute capability.
cudaError_t cudaGetDeviceProperties_v2(cudaDeviceProp* properties, int device) {
  return cudaGetDeviceProperties(properties, device);
}

cudaError_t cudaGetDriverEntryPoint(const char* symbol, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPointByVersion(symbol, function, CUDART_VERSION, flags, status);
}

cudaError_t cudaStreamGetCaptureInfo_v3(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                        cudaGraph_t* graph, const cudaGraphNode_t** dependencies,
                                        const cudaGraphEdgeData** edges, size_t* count) {
  return cudaStreamGetCaptureInfo(stream, status, id, graph, dependencies, edges, count);
}

cudaError_t cudaStreamGetCaptureInfo_v2(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                        cudaGraph_t* graph, const cudaGraphNode_t** dependencies, size_t* count) {
  return cudaStreamGetCaptureInfo(stream, status, id, graph, dependencies, nullptr, count);
}

long __isoc23_strtol(const char* text, char** end, int base) { return std::strtol(text, end, base); }
long long __isoc23_strtoll(const char* text, char** end, int base) { return std::strtoll(text, end, base); }
unsigned long __isoc23_strtoul(const char* text, char** end, int base) { return std::strtoul(text, end, base); }
unsigned long long __isoc23_strtoull(const char* text, char** end, int base) { return std::strtoull(text, end, base); }

int __isoc23_sscanf(const char* text, const char* format, ...) {
  va_list targets;
  va_start(targets, format);
  const int read = std::vsscanf(text, format, targets);
  va_end(targets);
  return read;
}

int __isoc23_fscanf(FILE* file, const char* format, ...) {
  va_list targets;
  va_start(targets, format);
  const int read = std::vfscanf(file, format, targets);
  va_end(targets);
  return read;
}

}  // extern "C"

UNSUPPORTED(cudaGraphAddDependencies_v2, cudaErrorNotSupported)
UNSUPPORTED(cudaStreamUpdateCaptureDependencies_v2, cudaErrorNotSupported)
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
