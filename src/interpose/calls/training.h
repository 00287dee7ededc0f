// The step, and the place in a pipeline, that each call is recorded with.
#pragma once

#include <cstdint>

#include "interpose/os/fork_local.h"
#include "trace/training_entries.h"
#include "trace/writer.h"

namespace whyhang::interpose {

struct TrainingState {
  trace::TrainingEntry* entry;
  bool has_new_gradients;
  bool is_step_over;
  bool has_run_a_microbatch;
  std::uint32_t updates;
  std::uint32_t pipeline_steps;
};
[[gnu::visibility("hidden")]] inline ForkLocal<TrainingState> training;

// Does nothing if a better source counts the steps.
void set_step(trace::Writer& writer, trace::StepSource source, std::uint32_t step);
// Without a wrapper or a pipeline, a step begins with the first use of a parameter after an optimizer's step.
void note_optimizer_step(trace::Writer& writer);
[[gnu::cold]] void begin_step_after_update();

void begin_pipeline_step(trace::Writer& writer, std::uint32_t microbatches);
void set_pipeline_place(trace::PipelinePlace place);
// For the next send or recv of that buffer.
void expect_transfer(const void* buffer, trace::PipelinePlace place);

// `buffer` is that of a send or recv, or null.
void place_in_training(trace::Record& record, const void* buffer);

}  // namespace whyhang::interpose
