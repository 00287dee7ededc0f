#include "interpose/torch/ranges.h"

#include "interpose/recorder/recorder.h"
#include "interpose/torch/reducer.h"

namespace whyhang::interpose::torch {

void note_range(std::string_view name) {
  if (name.starts_with("Optimizer.step#") && recorder() != nullptr) ddp::note_optimizer_step();
}

}  // namespace whyhang::interpose::torch
