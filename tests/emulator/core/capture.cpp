#include "core/capture.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <utility>

namespace emulator {
namespace {

struct Captures {
  std::mutex mutex;
  std::map<Stream*, CapturePoint> by_stream;
  uint64_t last_id = 0;
};

Captures& captures() {
  static auto* const all = new Captures;
  return *all;
}

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

bool is_mode(cudaStreamCaptureMode mode) { return static_cast<unsigned>(mode) <= cudaStreamCaptureModeRelaxed; }

bool orders_implicitly(const Stream& used, const Stream& capturing) {
  return used.options().is_default && used.options().device == capturing.options().device &&
         !capturing.options().non_blocking;
}

template <typename Predicate>
cudaError_t fail_captures_if(cudaError_t error, Predicate conflicts) {
  std::lock_guard lock(captures().mutex);
  cudaError_t result = cudaSuccess;
  for (const auto& [stream, point] : captures().by_stream) {
    if (conflicts(*stream, *point.capture)) result = point.capture->fail(error);
  }
  return result;
}

size_t count_with_ancestors(std::vector<GraphNode*> pending) {
  std::set<GraphNode*> seen;
  while (!pending.empty()) {
    GraphNode* node = pending.back();
    pending.pop_back();
    if (seen.insert(node).second) pending.insert(pending.end(), node->dependencies.begin(), node->dependencies.end());
  }
  return seen.size();
}

}  // namespace

cudaError_t begin_capture(Stream& stream, cudaStreamCaptureMode mode) {
  if (!is_mode(mode)) return cudaErrorInvalidValue;
  if (stream.options().is_default) return cudaErrorStreamCaptureUnsupported;
  std::lock_guard lock(captures().mutex);
  if (captures().by_stream.contains(&stream)) return cudaErrorIllegalState;
  const auto& capture = captures().by_stream[&stream].capture = std::make_shared<Capture>();
  capture->id = ++captures().last_id;
  capture->mode = mode;
  capture->origin = &stream;
  return cudaSuccess;
}

cudaError_t end_capture(Stream& stream, std::unique_ptr<Graph>& graph) {
  std::lock_guard lock(captures().mutex);
  const auto found = captures().by_stream.find(&stream);
  if (found == captures().by_stream.end()) return cudaErrorIllegalState;
  const CapturePoint end = found->second;
  Capture& capture = *end.capture;
  if (capture.origin != &stream) return capture.fail(cudaErrorStreamCaptureUnmatched);
  if (capture.mode != cudaStreamCaptureModeRelaxed && capture.thread != std::this_thread::get_id()) {
    return capture.fail(cudaErrorStreamCaptureWrongThread);
  }

  std::erase_if(captures().by_stream, [&](const auto& entry) { return entry.second.capture == end.capture; });
  auto captured = std::move(capture.graph);
  if (capture.invalidated) return cudaErrorStreamCaptureInvalidated;
  if (count_with_ancestors(end.nodes) != captured->nodes.size()) return cudaErrorStreamCaptureUnjoined;
  graph = std::move(captured);
  return cudaSuccess;
}

cudaError_t describe_capture(Stream& stream, CaptureInfo& info) {
  info = {};
  std::lock_guard lock(captures().mutex);
  for (const auto& [capturing, point] : captures().by_stream) {
    if (orders_implicitly(stream, *capturing)) return cudaErrorStreamCaptureImplicit;
    if (capturing != &stream) continue;
    const Capture& capture = *point.capture;
    info = {capture.invalidated ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive, capture.id,
            capture.graph.get(), point.nodes.data(), point.nodes.size()};
  }
  return cudaSuccess;
}

cudaError_t exchange_capture_mode(cudaStreamCaptureMode& mode) {
  if (!is_mode(mode)) return cudaErrorInvalidValue;
  std::swap(thread_mode, mode);
  return cudaSuccess;
}

CapturePoint capture_point(Stream& stream) {
  std::lock_guard lock(captures().mutex);
  const auto found = captures().by_stream.find(&stream);
  return found == captures().by_stream.end() ? CapturePoint{} : found->second;
}

cudaError_t submit(Stream& stream, Step step) {
  if (const cudaError_t error = check_legacy_use(stream)) return error;
  std::unique_lock lock(captures().mutex);
  const auto found = captures().by_stream.find(&stream);
  if (found == captures().by_stream.end()) {
    lock.unlock();
    step(stream);
    return cudaSuccess;
  }
  CapturePoint& point = found->second;
  if (point.capture->invalidated) return cudaErrorStreamCaptureInvalidated;
  point.nodes = {&point.capture->graph->nodes.emplace_back(GraphNode{std::move(step), point.nodes})};
  return cudaSuccess;
}

cudaError_t submit_work(Stream& stream, Work work) {
  return submit(stream, [work = std::move(work)](Stream& target) { target.enqueue(work); });
}

cudaError_t depend_on(Stream& stream, const CapturePoint& point) {
  std::lock_guard lock(captures().mutex);
  if (!point.capture->graph) return cudaErrorCapturedEvent;
  if (point.capture->invalidated) return cudaErrorStreamCaptureInvalidated;
  if (stream.options().is_default) return point.capture->fail(cudaErrorStreamCaptureImplicit);
  CapturePoint& own = captures().by_stream.try_emplace(&stream, point).first->second;
  if (own.capture != point.capture) return own.capture->fail(point.capture->fail(cudaErrorStreamCaptureMerge));
  for (GraphNode* node : point.nodes) {
    if (std::ranges::find(own.nodes, node) == own.nodes.end()) own.nodes.push_back(node);
  }
  return cudaSuccess;
}

cudaError_t check_unsafe_call() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  return fail_captures_if(cudaErrorStreamCaptureUnsupported, [](const Stream&, const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) return capture.mode != cudaStreamCaptureModeRelaxed;
    return capture.mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
  });
}

cudaError_t check_legacy_use(Stream& stream) {
  return fail_captures_if(cudaErrorStreamCaptureImplicit, [&](const Stream& capturing, const Capture&) {
    return orders_implicitly(stream, capturing);
  });
}

cudaError_t check_no_capture_on(int device) {
  return fail_captures_if(cudaErrorStreamCaptureUnsupported, [&](const Stream& capturing, const Capture&) {
    return capturing.options().device == device;
  });
}

}  // namespace emulator
