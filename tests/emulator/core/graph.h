#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "core/stream.h"

namespace emulator {

// What one call puts on a stream: at once, or at each replay if it was captured.
using Step = std::function<void(Stream&)>;

struct GraphNode {
  Step step;
  std::vector<GraphNode*> dependencies;
};

struct Graph {
  std::deque<GraphNode> nodes;  // In the order of their capture.
  std::vector<std::shared_ptr<void>> user_objects;
};

// Replays nodes one after another on the stream that launches it. CUDA too is free to serialise branches.
class ExecutableGraph {
 public:
  explicit ExecutableGraph(const Graph& graph);

  void replay(Stream& stream);

 private:
  std::vector<Step> steps_;
  const std::vector<std::shared_ptr<void>> user_objects_;
  std::mutex mutex_;
  Marker last_replay_;
};

}  // namespace emulator
