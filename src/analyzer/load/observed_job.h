// From observations to the Job that the rules know.
#pragma once

#include "analyzer/ingest/common/observation.h"

namespace whyhang {

// How much a job's evidence can say, from least to most.
enum class Reach : std::uint8_t { nothing_waits, waits, silent_ranks, cause };

struct ObservedJob {
  Job job;
  Reach reach{};
};

ObservedJob make_job(Account account);

}  // namespace whyhang
