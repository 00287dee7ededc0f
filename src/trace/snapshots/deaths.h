// A process that a signal ends cannot say so itself, nor make its last snapshot. Its parent can.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace whyhang::trace {

// Returns the key of the job, if the caller's child has a trace in that folder. It is safe in a signal handler, where
// shells reap.
std::optional<std::uint64_t> write_termination(const char* directory, pid_t parent, pid_t child, int signal,
                                               bool sent_by_parent);

}  // namespace whyhang::trace
