// The autograd engine: where backward begins and ends, and which parameters enter the graph.
#pragma once

#include <optional>

#include "interpose/calls/threads.h"
#include "interpose/torch/abi.h"

namespace whyhang::interpose::torch {

// Autograd asks for a leaf's accumulator whenever it records an operation on it. That shows which parameters a forward
// uses, with no hook on any module. The result is one word or two, depending on the version.
Returned<1> grad_accumulator(Returned<1> (*real)(const Tensor*), const Tensor* leaf);

// The whole life of a thread that the engine has started. Its name would not tell: it has none before PyTorch 2.3, and
// any thread that a hook starts from it inherits it.
void run_device_thread(void (*real)(void*, int, const void*, bool), void* engine, int device, const void* queue,
                       bool counts);
void run_reentrant_thread(void (*real)(void*), void* engine);

class ScopedBackward {
 public:
  explicit ScopedBackward(bool restricted_inputs);
  ScopedBackward(const ScopedBackward&) = delete;
  ScopedBackward& operator=(const ScopedBackward&) = delete;
  ~ScopedBackward();

  void returned() { returned_ = true; }

 private:
  std::optional<ScopedSuspendedStack> stack_;
  std::optional<Caller> outermost_caller_;
  bool restricted_inputs_;
  bool returned_ = false;
};

using Gradients = Returned<3>;

// Engine::execute. `Tail` is the flag that PyTorch 2.16 added.
template <typename... Tail>
Gradients execute_backward(Gradients (*real)(void*, void*, void*, bool, bool, bool, Vector<char>*, Tail...),
                           void* engine, void* roots, void* gradients, bool keep_graph, bool create_graph,
                           bool accumulate, Vector<char>* inputs, Tail... tail) {
  ScopedBackward backward(!inputs->elements().empty());
  Gradients result = real(engine, roots, gradients, keep_graph, create_graph, accumulate, inputs, tail...);
  backward.returned();
  return result;
}

}  // namespace whyhang::interpose::torch
