#include "interpose/torch/autograd.h"

#include "interpose/calls/training.h"
#include "interpose/os/fork_local.h"
#include "interpose/recorder/recorder.h"
#include "interpose/torch/reducer.h"
#include "interpose/torch/wrappers.h"

namespace whyhang::interpose::torch {
namespace {

ForkLocal<std::uint32_t> running_backwards;

}  // namespace

[[gnu::hot]] Returned<1> grad_accumulator(Returned<1> (*real)(const Tensor*), const Tensor* leaf) {
  if (trace::load(training->is_step_over)) [[unlikely]]
    begin_step_after_update();
  ddp::note_use_of(*leaf, real);
  Returned<1> accumulator = real(leaf);  // built straight in the caller's storage, so its size does not matter here
  if (trace::load(watches_wrapped_parameters)) note_wrapped_use(*leaf, accumulator.words[0]);
  return accumulator;
}

void run_device_thread(void (*real)(void*, int, const void*, bool), void* engine, int device, const void* queue,
                       bool counts) {
  this_thread().is_autograd_worker = true;
  real(engine, device, queue, counts);
}

void run_reentrant_thread(void (*real)(void*), void* engine) {
  this_thread().is_autograd_worker = true;
  real(engine);
}

ScopedBackward::ScopedBackward(bool restricted_inputs) : restricted_inputs_(restricted_inputs) {
  close_shortcuts();
  trace::Writer* writer = recorder();
  if (++this_thread().backward_depth > 1 || writer == nullptr || registered_thread(*writer).is_autograd_worker) return;
  stack_.emplace();
  outermost_caller_ = find_caller(*writer);
  lend_to_autograd_workers(*outermost_caller_);
  begin_any_backward(*writer);
  trace::fetch_add(*running_backwards, 1);
}

// While another thread's backward runs, a replica that looks unfinished may be in the middle of that one.
ScopedBackward::~ScopedBackward() {
  --this_thread().backward_depth;
  if (outermost_caller_ && trace::fetch_add(*running_backwards, -1U) == 1 && recorder() != nullptr) {
    ddp::note_end_of_backward(*outermost_caller_, !returned_, restricted_inputs_);
    end_wrapped_backward(!returned_);
    training->has_new_gradients = true;
  }
  close_shortcuts();
}

}  // namespace whyhang::interpose::torch
