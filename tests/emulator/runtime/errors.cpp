#include "runtime/errors.h"

#include <cuda_runtime_api.h>

#include <utility>

#include "core/error_texts.h"

namespace {

thread_local cudaError_t last_error = cudaSuccess;

}  // namespace

cudaError_t emulator::report(cudaError_t result) {
  if (result != cudaSuccess && result != cudaErrorNotReady) last_error = result;
  return result;
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorName(cudaError_t error) {
  const auto* text = emulator::text_of_error(error);
  return text ? text->runtime_name : "unrecognized error code";
}

const char* cudaGetErrorString(cudaError_t error) {
  const auto* text = emulator::text_of_error(error);
  return text ? text->description : "unrecognized error code";
}
