// Works out what Flight Recorder's dumps do not hold: their rank, their run, and the time of their writing.
#pragma once

#include <span>
#include <vector>

#include "analyzer/ingest/common/observation.h"

namespace whyhang {

Account account_of_dumps(std::vector<Observation> dumps, std::vector<Skipped>& skipped);

// Whether a file that could not be read is named like one of these dumps, but for its numbers.
bool is_named_like_a_dump(const std::string& name, const std::vector<Observation>& dumps);

// A dump of a job that runs well and one of a hang can hold the same entries. Only the time of writing tells them
// apart, and a dump does not hold it. Its file's time is no earlier, so it can show that a wait was short, and never
// proves that one was long.
struct DumpedWaits {
  enum class Length : std::uint8_t {
    unknown,  // the files were copied, or their clock is another
    usual,    // for this job
    unusual,  // unless the files were copied soon after they were written
  };

  Length length{};
  Seconds longest = 0;  // at most, where the length is known
  // All are in calls of Gloo's that the job makes in every step, and that have not timed out. Gloo dumps only on
  // request.
  bool are_routine = true;
};

// The observations must have been reconciled.
DumpedWaits time_dumped_waits(std::span<const Observation> observations);

}  // namespace whyhang
