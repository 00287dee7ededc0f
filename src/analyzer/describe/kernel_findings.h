// What the rules about kernels share.
#pragma once

#include <string>

#include "analyzer/barrier/check.h"
#include "analyzer/match/root.h"
#include "analyzer/model/finding.h"
#include "analyzer/model/job.h"

namespace whyhang {

// Short enough for a sentence.
std::string name_kernel(const KernelLaunch& launch);
// "scale, with grid (2, 1, 1) and block (128, 1, 1)"
std::string describe_launch(const KernelLaunch& launch);

// Makes the launch the finding's own, in a form that outlives the Job.
void attach_launch(Finding& finding, const KernelLaunch& launch);
// For a finding of the barrier check: the rank ran the lines of the kernel that it shows, and made the launch.
void add_launching_rank(Finding& finding, const Process& process, GlobalRank rank, const KernelLaunch& launch);
// Whether two findings of the barrier check are about the same fault of the same kernel.
bool is_same_kernel_fault(const Finding& one, const Finding& other);

// The oldest unfinished kernel of each of these devices.
void name_kernels(Finding& finding, const Participants& stalled, Role role);
// Of a busy device: its stream has reached the call, and a kernel on another stream stands still.
inline bool is_call_kept_from_starting(const Participant& participant) {
  return participant.call != nullptr && participant.call->stage == Stage::running;
}

// Never throws for bad or missing code: the result then says `kernel-not-analysed`.
const barrier::Result& check_launch(const Process& process, const KernelLaunch& launch);
bool was_checked(const Process& process, const KernelLaunch& launch);

}  // namespace whyhang
