// A process that a signal ends cannot say so itself. Its parent can.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "trace/format.h"

namespace whyhang::trace {

// How many processes the kernel has killed for lack of memory since this host started.
std::uint32_t count_oom_kills();

// Equal for the ranks of one attempt at a job.
inline std::uint64_t key_of_job(const Header& header) {
  return Hash().add(text_of(header.job)).add(header.attempt).value();
}

// Returns the key of the job, if the caller's child has a trace in that folder. It is safe in a signal handler, where
// shells reap.
std::optional<std::uint64_t> write_termination(const char* directory, pid_t parent, pid_t child, int signal,
                                               bool sent_by_parent);

}  // namespace whyhang::trace
