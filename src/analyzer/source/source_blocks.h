// The loops and conditions around a line of Python, by its indentation. They only ever choose between explanations and
// point at lines; no rank is blamed by them.
#pragma once

#include <optional>

#include "analyzer/model/job.h"

namespace whyhang {

enum class Loops : std::uint8_t { innermost, all };

// Whether `later` lies outside those loops around `earlier`. False if the source does not tell.
bool has_left_loop_of(const Site* earlier, const Site* later, const Job& job, Loops which = Loops::innermost);

// The innermost `if` about the rank, such as `if rank == 0:`, under which the call or one of its callers stands and
// `other` does not.
std::optional<Site> find_rank_condition(const Site* call, const Site* other, const Job& job);

}  // namespace whyhang
