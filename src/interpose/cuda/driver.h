// The job's CUDA driver. Its calls leave the runtime's last error and current device alone, so the job cannot see them.
#pragma once

#include <cuda.h>

#include <cstdint>
#include <optional>
#include <string>

namespace whyhang::interpose::cuda {

// The names without a suffix are macros for other versions in some headers, so the symbol is spelled out.
#define WHYHANG_DRIVER_API(X)                                                                           \
  X(current_context, "cuCtxGetCurrent", CUcontext*)                                                     \
  X(context_id, "cuCtxGetId", CUcontext, unsigned long long*)                                           \
  X(current_device, "cuCtxGetDevice", CUdevice*)                                                        \
  X(device_attribute, "cuDeviceGetAttribute", int*, CUdevice_attribute, CUdevice)                       \
  X(push_context, "cuCtxPushCurrent_v2", CUcontext)                                                     \
  X(pop_context, "cuCtxPopCurrent_v2", CUcontext*)                                                      \
  X(retain_primary_context, "cuDevicePrimaryCtxRetain", CUcontext*, CUdevice)                           \
  X(release_primary_context, "cuDevicePrimaryCtxRelease_v2", CUdevice)                                  \
  X(stream_context, "cuStreamGetCtx", CUstream, CUcontext*)                                             \
  X(stream_flags, "cuStreamGetFlags", CUstream, unsigned*)                                              \
  X(create_stream, "cuStreamCreate", CUstream*, unsigned)                                               \
  X(destroy_stream, "cuStreamDestroy_v2", CUstream)                                                     \
  X(write_value, "cuStreamWriteValue32_v2", CUstream, CUdeviceptr, cuuint32_t, unsigned)                \
  X(register_memory, "cuMemHostRegister_v2", void*, size_t, unsigned)                                   \
  X(device_pointer, "cuMemHostGetDevicePointer_v2", CUdeviceptr*, void*, unsigned)                      \
  X(create_event, "cuEventCreate", CUevent*, unsigned)                                                  \
  X(record_event, "cuEventRecord", CUevent, CUstream)                                                   \
  X(query_event, "cuEventQuery", CUevent)                                                               \
  X(destroy_event, "cuEventDestroy_v2", CUevent)                                                        \
  X(capture_info, "cuStreamGetCaptureInfo_v2", CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, \
    const CUgraphNode**, size_t*)                                                                       \
  X(exchange_capture_mode, "cuThreadExchangeStreamCaptureMode", CUstreamCaptureMode*)                   \
  X(function_parameter, "cuFuncGetParamInfo", CUfunction, size_t, size_t*, size_t*)                     \
  X(kernel_parameter, "cuKernelGetParamInfo", CUfunction, size_t, size_t*, size_t*)                     \
  X(error_name, "cuGetErrorName", CUresult, const char**)

// A function that this driver lacks answers CUDA_ERROR_NOT_FOUND.
struct Driver {
#define WHYHANG_DRIVER_MEMBER(member, symbol, ...) CUresult (*member)(__VA_ARGS__);
  WHYHANG_DRIVER_API(WHYHANG_DRIVER_MEMBER)
};

// Null until find_driver() has found that the job has loaded it.
const Driver* driver();
const Driver* find_driver();
std::string name_of(CUresult error);

CUcontext current_context();
// Which stream a default handle means depends on the context, and NCCL takes that of its communicator's device.
bool is_default(CUstream stream);
CUcontext primary_context(int device);
// One key for one queue of work.
std::uint64_t key_of_stream(CUstream stream, CUcontext context);

struct Capture {
  CUgraph graph;
  std::uint64_t id;
};
// None if the stream is not capturing. With an error, or a capture that has failed, its graph is null.
std::optional<Capture> capture_on(CUstream stream);

class ScopedContext {
 public:
  explicit ScopedContext(CUcontext context);
  ScopedContext(const ScopedContext&) = delete;
  ScopedContext& operator=(const ScopedContext&) = delete;
  ~ScopedContext();

 private:
  bool pushed_;
};

// Without this, a query or an allocation of ours would spoil a capture that the job is running on any thread.
class ScopedRelaxedCapture {
 public:
  ScopedRelaxedCapture() { driver()->exchange_capture_mode(&mode_); }
  ScopedRelaxedCapture(const ScopedRelaxedCapture&) = delete;
  ScopedRelaxedCapture& operator=(const ScopedRelaxedCapture&) = delete;
  ~ScopedRelaxedCapture() { driver()->exchange_capture_mode(&mode_); }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace whyhang::interpose::cuda
