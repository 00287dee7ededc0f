// What can be learnt of a job whose memory cannot be read.
#pragma once

#include <filesystem>
#include <string>
#include <vector>
#include "attach/jobs.h"

namespace whyhang::attach {

// What stands in the way on this system, and how to get past it.
std::string explain_refusal(const UnreadProcess& process);

// By /proc, over that long: which of them are stopped, running or asleep.
std::vector<std::string> describe_states(const std::vector<UnreadProcess>& processes, double seconds);

// The Flight Recorder dumps that they have written, and the files that take their output.
std::vector<std::filesystem::path> find_dumps_and_logs(const std::vector<UnreadProcess>& processes);

// The report of NCCL's RAS, if one of them listens for clients on this machine's loopback. Otherwise it is empty.
std::string ask_ras(const std::vector<UnreadProcess>& processes);

}  // namespace whyhang::attach
