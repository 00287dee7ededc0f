// Stream capture, and the calls that it forbids. The driver's errors have the same numbers as the runtime's.

#pragma once

#include <driver_types.h>

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "core/graph.h"

namespace emulator {

struct Capture {
  uint64_t id = 0;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  Stream* origin = nullptr;
  std::thread::id thread = std::this_thread::get_id();
  std::unique_ptr<Graph> graph = std::make_unique<Graph>();  // Null once the capture has ended.
  std::atomic<bool> invalidated = false;

  cudaError_t fail(cudaError_t error) {
    invalidated = true;
    return error;
  }
};

// The nodes on which whatever is captured next depends.
struct CapturePoint {
  std::shared_ptr<Capture> capture;
  std::vector<GraphNode*> nodes;
};

struct CaptureInfo {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  uint64_t id = 0;
  Graph* graph = nullptr;
  GraphNode* const* dependencies = nullptr;
  size_t dependency_count = 0;
};

cudaError_t begin_capture(Stream& stream, cudaStreamCaptureMode mode);
cudaError_t end_capture(Stream& stream, std::unique_ptr<Graph>& graph);
cudaError_t describe_capture(Stream& stream, CaptureInfo& info);
cudaError_t exchange_capture_mode(cudaStreamCaptureMode& mode);

// Its capture is null for a stream that is not capturing.
CapturePoint capture_point(Stream& stream);
// Runs the step now, or makes it a node if the stream is capturing.
cudaError_t submit(Stream& stream, Step step);
cudaError_t submit_work(Stream& stream, Work work);
// Makes the stream's next node depend on the point, and draws the stream into that capture.
cudaError_t depend_on(Stream& stream, const CapturePoint& point);

// Each of these invalidates the captures that make it fail.

// For a call that capture cannot observe, such as an allocation or a query. The modes decide.
cudaError_t check_unsafe_call();
// The legacy stream cannot be used while a blocking stream of its device is capturing.
cudaError_t check_legacy_use(Stream& stream);
cudaError_t check_no_capture_on(int device);

}  // namespace emulator
