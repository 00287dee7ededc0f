#include "interpose/calls/training.h"

#include <utility>

#include "interpose/recorder/recorder.h"
#include "interpose/recorder/table_space.h"

namespace whyhang::interpose {
namespace {

EntryCache<trace::PipelinePlace, 1024> places_of_buffers;

}  // namespace

void set_step(trace::Writer& writer, trace::StepSource source, std::uint32_t step) {
  if (trace::load(training->entry) == nullptr) trace::store(training->entry, &writer.add(trace::TrainingEntry{}));
  trace::TrainingEntry& entry = *training->entry;
  if (source < trace::load(entry.source)) return;
  trace::store(entry.step, step);
  trace::store(entry.source, source);
}

// A program may have several optimizers, and some frameworks run one for each part of the model.
void note_optimizer_step(trace::Writer& writer) {
  if (!std::exchange(training->has_new_gradients, false)) return;
  set_step(writer, trace::StepSource::optimizer, training->updates++);
  trace::store(training->is_step_over, training->entry->source == trace::StepSource::optimizer);
}

void begin_step_after_update() {
  trace::store(training->is_step_over, false);
  if (trace::Writer* writer = recorder()) set_step(*writer, trace::StepSource::optimizer, training->updates);
}

// A schedule that is imported late is watched only from its second step on.
void begin_pipeline_step(trace::Writer& writer, std::uint32_t microbatches) {
  if (training->pipeline_steps != 0 && !std::exchange(training->has_run_a_microbatch, false)) return;  // told twice
  if (training->pipeline_steps == 0) training->pipeline_steps = training->updates;
  set_step(writer, trace::StepSource::pipeline, training->pipeline_steps++);
  trace::store(training->entry->microbatches, microbatches);
}

void set_pipeline_place(trace::PipelinePlace place) {
  training->has_run_a_microbatch = true;
  if (trace::TrainingEntry* entry = trace::load(training->entry)) entry->place = place;
}

void expect_transfer(const void* buffer, trace::PipelinePlace place) { places_of_buffers.set(key_of(buffer), place); }

void place_in_training(trace::Record& record, const void* buffer) {
  const trace::TrainingEntry& entry = *training->entry;
  record.flags |= trace::kSteppedRecord;
  record.step = trace::load(entry.step);
  if (entry.source != trace::StepSource::pipeline) return;
  trace::PipelinePlace* expected = buffer == nullptr ? nullptr : places_of_buffers.find(key_of(buffer));
  const bool is_between_stages = expected != nullptr && expected->pass != trace::Pass::none;
  record.place = is_between_stages ? std::exchange(*expected, {}) : entry.place;
  if (is_between_stages) record.bucket = entry.microbatches;
}

}  // namespace whyhang::interpose
