// The barrier check of launches that really happened. A job is diagnosed many times as it runs, so results are kept.
#pragma once

#include "analyzer/barrier/check.h"
#include "analyzer/model/job.h"

namespace whyhang {

// Never throws for bad or missing code: the result then says `kernel-not-analysed`.
const barrier::Result& check_launch(const Process& process, const KernelLaunch& launch);
bool was_checked(const Process& process, const KernelLaunch& launch);

}  // namespace whyhang
