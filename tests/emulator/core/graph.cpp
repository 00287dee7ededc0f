#include "core/graph.h"

namespace emulator {

ExecutableGraph::ExecutableGraph(const Graph& graph) : user_objects_(graph.user_objects) {
  for (const GraphNode& node : graph.nodes) steps_.push_back(node.step);
}

void ExecutableGraph::replay(Stream& stream) {
  std::lock_guard lock(mutex_);
  stream.wait_for(last_replay_);
  for (const Step& step : steps_) step(stream);
  last_replay_ = stream.enqueue([kept_until_done = user_objects_] {});
}

}  // namespace emulator
