#pragma once

namespace whyhang::cli::selftest {

// Leaves this process, and so its jobs, no variable that joins them to another job, records them or changes their
// course. NCCL and Gloo keep to the loopback interface.
void isolate_environment();

}  // namespace whyhang::cli::selftest
