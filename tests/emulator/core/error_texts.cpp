#include "core/error_texts.h"

#include <cuda.h>
#include <driver_types.h>

namespace emulator {
namespace {

template <int kRuntimeError, int kDriverError>
constexpr int same_number() {
  static_assert(kRuntimeError == kDriverError);
  return kRuntimeError;
}

#define TEXT(runtime, driver, description) \
  ErrorText { same_number<runtime, driver>(), #runtime, #driver, description }

constexpr ErrorText kTexts[] = {
    TEXT(cudaSuccess, CUDA_SUCCESS, "no error"),
    TEXT(cudaErrorInvalidValue, CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    TEXT(cudaErrorMemoryAllocation, CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    TEXT(cudaErrorInitializationError, CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
    TEXT(cudaErrorNoDevice, CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
    TEXT(cudaErrorInvalidDevice, CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
    TEXT(cudaErrorDeviceUninitialized, CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
    TEXT(cudaErrorInvalidResourceHandle, CUDA_ERROR_INVALID_HANDLE, "invalid resource handle"),
    TEXT(cudaErrorIllegalState, CUDA_ERROR_ILLEGAL_STATE, "not possible in the present state"),
    TEXT(cudaErrorSymbolNotFound, CUDA_ERROR_NOT_FOUND, "not found"),
    TEXT(cudaErrorNotReady, CUDA_ERROR_NOT_READY, "device not ready"),
    TEXT(cudaErrorAssert, CUDA_ERROR_ASSERT, "device-side assert triggered"),
    TEXT(cudaErrorHostMemoryAlreadyRegistered, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "already registered"),
    TEXT(cudaErrorHostMemoryNotRegistered, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, "not registered"),
    TEXT(cudaErrorNotSupported, CUDA_ERROR_NOT_SUPPORTED, "operation not supported by the emulator"),
    TEXT(cudaErrorStreamCaptureUnsupported, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not permitted during capture"),
    TEXT(cudaErrorStreamCaptureInvalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
         "an earlier error spoilt the capture"),
    TEXT(cudaErrorStreamCaptureMerge, CUDA_ERROR_STREAM_CAPTURE_MERGE, "would merge two captures"),
    TEXT(cudaErrorStreamCaptureUnmatched, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began in another stream"),
    TEXT(cudaErrorStreamCaptureUnjoined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "the capture has unjoined work"),
    TEXT(cudaErrorStreamCaptureIsolation, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "would depend on uncaptured work"),
    TEXT(cudaErrorStreamCaptureImplicit, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would join a capture"),
    TEXT(cudaErrorCapturedEvent, CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture"),
    TEXT(cudaErrorStreamCaptureWrongThread, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture"),
    TEXT(cudaErrorUnknown, CUDA_ERROR_UNKNOWN, "unknown error"),
};

}  // namespace

const ErrorText* text_of_error(int error) {
  for (const ErrorText& text : kTexts) {
    if (text.error == error) return &text;
  }
  return nullptr;
}

}  // namespace emulator
