// Where a process is in its training, whatever framework it uses.
#pragma once

#include <cstdint>

#include "trace/format.h"

namespace whyhang::trace {

// What counts the steps. A later one replaces an earlier one.
enum class StepSource : std::uint8_t { none, optimizer, wrapper, pipeline };

struct TrainingEntry {
  static constexpr EntryKind kKind = EntryKind::training;
  std::uint32_t step;
  alignas(4) PipelinePlace place;  // the forward or backward that is running
  std::uint32_t microbatches;      // of the pipeline's step
  StepSource source;
};

static_assert(sizeof(TrainingEntry) == 16);

}  // namespace whyhang::trace
