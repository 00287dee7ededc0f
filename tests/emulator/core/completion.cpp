#include "core/completion.h"

namespace emulator {
namespace {

cudaError_t inspect(const Marker& marker, bool wait) {
  if (const cudaError_t error = check_unsafe_call()) return error;
  if (wait) marker.wait();
  if (!marker.reached()) return cudaErrorNotReady;
  return marker.stream ? device(marker.stream->options().device).fault.load() : cudaSuccess;
}

cudaError_t inspect(Stream& stream, bool wait) {
  if (const auto capture = capture_point(stream).capture) return capture->fail(cudaErrorStreamCaptureUnsupported);
  if (const cudaError_t error = check_legacy_use(stream)) return error;
  return inspect(stream.end(), wait);
}

cudaError_t inspect(const Event& event, bool wait) {
  const Event::Recording recording = event.latest();
  if (recording.captured.capture) return recording.captured.capture->fail(cudaErrorCapturedEvent);
  return inspect(recording.marker, wait);
}

}  // namespace

cudaError_t query(Stream& stream) { return inspect(stream, /*wait=*/false); }
cudaError_t query(const Event& event) { return inspect(event, /*wait=*/false); }
cudaError_t synchronize(Stream& stream) { return inspect(stream, /*wait=*/true); }
cudaError_t synchronize(const Event& event) { return inspect(event, /*wait=*/true); }

cudaError_t synchronize(Device& owner) {
  if (const cudaError_t error = check_no_capture_on(owner.index())) return error;
  if (const cudaError_t error = check_unsafe_call()) return error;
  owner.synchronize();
  return owner.fault;
}

}  // namespace emulator
