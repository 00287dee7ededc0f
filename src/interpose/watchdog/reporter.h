// With LD_PRELOAD alone nobody watches the job. So a rank that waits for long or ends badly starts the `whyhang` that
// is installed beside this library, which prints the verdict on the rank's stderr unless another has done so.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "trace/format.h"

namespace whyhang::interpose {

// Where this process's traces go, and those of its children. The text lives as long as the process. Like
// start_reporter() it is safe in a signal handler.
const char* trace_directory_of_children();

// Takes the settings as they are now, for a process that may have changed them since it started.
void prepare_reporter();
// About the job of the process with that header.
void start_reporter(const trace::Header& rank, bool has_ended);
void start_reporter(pid_t rank, std::uint64_t job_key, bool has_ended);

}  // namespace whyhang::interpose
