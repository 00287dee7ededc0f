#include "interpose/torch/ranges.h"

#include "interpose/calls/training.h"
#include "interpose/recorder/recorder.h"
#include "interpose/torch/reducer.h"
#include "interpose/torch/wrappers.h"

namespace whyhang::interpose::torch {

void note_range(std::string_view name) {
  trace::Writer* writer = recorder();
  if (writer == nullptr) return;
  if (name.starts_with("Optimizer.step#")) {
    if (training->updates == 0 && training->has_new_gradients) adapter.call(AdapterFunction::patch_frameworks);
    note_optimizer_step(*writer);
    ddp::note_optimizer_step();
  } else if (name == "FSDP::root_pre_forward") {
    begin_wrapped_forward(trace::Wrapper::fsdp2);
  } else if (name.starts_with("FSDP::pre_backward")) {
    begin_sharded_backward(trace::Wrapper::fsdp2);
  } else if (name == "FullyShardedDataParallel._root_pre_forward") {
    begin_wrapped_forward(trace::Wrapper::fsdp);
  } else if (name == "FullyShardedDataParallel._pre_backward_hook") {
    begin_sharded_backward(trace::Wrapper::fsdp);
  }
}

}  // namespace whyhang::interpose::torch
