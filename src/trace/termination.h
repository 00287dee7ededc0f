// What a process and the parent that records its end must both know.
#pragma once

#include <cstdint>

#include "trace/format.h"

namespace whyhang::trace {

// How many processes the kernel has killed for lack of memory since this host started.
std::uint32_t count_oom_kills();

// Equal for the ranks of one attempt at a job.
inline std::uint64_t key_of_job(const Header& header) {
  return Hash().add(text_of(header.job)).add(header.attempt).value();
}

}  // namespace whyhang::trace
