// When a finding happened, in which attempt of its job, and whether an earlier attempt failed alike.
#pragma once

#include <span>

#include "analyzer/model/finding.h"
#include "analyzer/model/job.h"

namespace whyhang {

// From zero. `jobs` holds this one, and attempts are in their order.
std::uint32_t attempt_of(const Job& job, std::span<const Job> jobs);

// None for dumps and logs, whose clocks have no year or zone.
std::optional<double> time_of(const Finding& finding, const Job& job);

// Of a finding in an attempt that its launcher has followed by another.
void mark_as_restarted(Finding& finding);
void mention_earlier_failures(Finding& finding, std::span<const Finding> others);

void note_progress(const Job& job, Diagnosis& diagnosis);

}  // namespace whyhang
