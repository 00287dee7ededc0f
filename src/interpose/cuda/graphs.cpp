#include "interpose/cuda/graphs.h"

#include <algorithm>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "interpose/cuda/dependencies.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/spin_lock.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose::cuda {
namespace {

struct CapturedCall {
  DeviceCall call;
  trace::Record record;
};

struct Graph {
  std::uint64_t capture_id;
  std::vector<CapturedCall> calls;
  bool is_made = false;  // its capture has ended well
  trace::Ref site = 0;   // where it did
};

struct State {
  SpinLock lock;
  std::unordered_map<const void*, std::shared_ptr<Graph>>* graphs;  // by graph and by executable; null until needed
};
ForkLocal<State> state;

std::shared_ptr<Graph> find(const void* handle) {
  if (trace::load(state->graphs) == nullptr) return nullptr;
  const std::lock_guard lock(state->lock);
  const auto found = state->graphs->find(handle);
  return found == state->graphs->end() ? nullptr : found->second;
}

void assign(const void* handle, std::shared_ptr<Graph> graph) {
  if (trace::load(state->graphs) == nullptr) return;
  const std::lock_guard lock(state->lock);
  if (graph == nullptr) {
    state->graphs->erase(handle);
  } else {
    (*state->graphs)[handle] = std::move(graph);
  }
}

}  // namespace

void add_to_graph(const Capture& capture, const DeviceCall& call, const trace::Record& record) {
  const std::lock_guard lock(state->lock);
  if (state->graphs == nullptr) trace::store(state->graphs, new std::remove_pointer_t<decltype(State::graphs)>);
  std::shared_ptr<Graph>& graph = (*state->graphs)[capture.graph];
  if (graph == nullptr || graph->capture_id != capture.id) graph = std::make_shared<Graph>(Graph{capture.id, {}});
  graph->calls.push_back({call, record});
  if (!is_runtime_seen()) trace::store(call.communicator->has_unrecorded_waits, 1);  // no replay will be seen
}

void look_for_live_graph(trace::CommunicatorEntry& communicator) {
  if (trace::load(state->graphs) == nullptr) return;
  const std::lock_guard lock(state->lock);
  const Graph* oldest = nullptr;
  for (const auto& [handle, graph] : *state->graphs) {
    const auto captured =
        std::ranges::find(graph->calls, &communicator, [](const CapturedCall& one) { return one.call.communicator; });
    if (!graph->is_made || captured == graph->calls.end()) continue;
    if (oldest != nullptr && oldest->capture_id <= graph->capture_id) continue;
    oldest = graph.get();
    trace::store(communicator.graph_site, graph->site);
    trace::store(communicator.graph_call_site, captured->record.site);
  }
  trace::store(communicator.has_live_graph, oldest != nullptr);
}

// A capture that failed leaves its calls under a handle that a later graph may get.
cudaError_t end_capture(Runtime<cudaStream_t, cudaGraph_t*> real, cudaStream_t stream, cudaGraph_t* graph) {
  const std::optional<Capture> capture = trace::load(state->graphs) == nullptr ? std::nullopt : capture_on(stream);
  const cudaError_t result = real(stream, graph);
  if (result == cudaSuccess && capture && graph != nullptr) {
    const std::shared_ptr<Graph> known = find(*graph);
    if (known != nullptr && known->capture_id != capture->id) {
      assign(*graph, nullptr);
    } else if (trace::Writer* writer = known == nullptr ? nullptr : recorder()) {
      const trace::Ref site = find_caller(*writer).python.site;
      const std::lock_guard lock(state->lock);
      known->is_made = true;
      known->site = site;
    }
  }
  return result;
}

cudaError_t instantiate(Runtime<cudaGraphExec_t*, cudaGraph_t, void*, void*, void*> real, cudaGraphExec_t* executable,
                        cudaGraph_t graph, void* third, void* fourth, void* fifth) {
  const cudaError_t result = real(executable, graph, third, fourth, fifth);
  if (result == cudaSuccess) assign(*executable, find(graph));
  return result;
}

cudaError_t update_executable(Runtime<cudaGraphExec_t, cudaGraph_t, void*, void*> real, cudaGraphExec_t executable,
                              cudaGraph_t graph, void* third, void* fourth) {
  const cudaError_t result = real(executable, graph, third, fourth);
  if (result == cudaSuccess) assign(executable, find(graph));
  return result;
}

cudaError_t clone_graph(Runtime<cudaGraph_t*, cudaGraph_t> real, cudaGraph_t* clone, cudaGraph_t original) {
  const cudaError_t result = real(clone, original);
  if (result == cudaSuccess) assign(*clone, find(original));
  return result;
}

// Children are taken to run in the order in which they were added. Executables and clones keep the calls that they had.
cudaError_t add_child_graph(Runtime<void*, cudaGraph_t, const void*, std::size_t, cudaGraph_t> real, void* node,
                            cudaGraph_t parent, const void* dependencies, std::size_t count, cudaGraph_t child) {
  const cudaError_t result = real(node, parent, dependencies, count, child);
  const std::shared_ptr<Graph> added = result == cudaSuccess ? find(child) : nullptr;
  if (added == nullptr) return result;
  const std::shared_ptr<Graph> before = find(parent);
  auto joined = std::make_shared<Graph>(before != nullptr ? *before : *added);
  if (before != nullptr) joined->calls.insert(joined->calls.end(), added->calls.begin(), added->calls.end());
  assign(parent, std::move(joined));
  return result;
}

cudaError_t destroy_graph(Runtime<void*> real, void* graph_or_executable) {
  if (const std::shared_ptr<Graph> graph = find(graph_or_executable)) {
    assign(graph_or_executable, nullptr);
    for (const CapturedCall& captured : graph->calls) {
      if (trace::load(captured.call.communicator->has_live_graph) != 0)
        look_for_live_graph(*captured.call.communicator);
    }
  }
  return real(graph_or_executable);
}

cudaError_t launch_graph_on(cudaStream_t meant, Runtime<cudaGraphExec_t, cudaStream_t> real, cudaGraphExec_t executable,
                            cudaStream_t stream) {
  trace::Writer* writer = recorder();
  const std::shared_ptr<Graph> graph = writer == nullptr ? nullptr : find(executable);
  Batch* batch = graph == nullptr ? nullptr : &Batch::of_this_thread();
  if (batch == nullptr || !batch->is_empty()) return real(executable, stream);
  for (const CapturedCall& captured : graph->calls) batch->add(*writer, captured.call, meant, &captured.record);
  batch->begin();
  const cudaError_t result = real(executable, stream);
  batch->end(result == cudaSuccess ? Outcome::launched : Outcome::rejected);
  return result;
}

}  // namespace whyhang::interpose::cuda
