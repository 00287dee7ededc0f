#pragma once

#include <memory>

#include "trace/format.h"

namespace whyhang::interpose {

// A header for this process, with what the launcher's variables say of its rank, job and attempt. It is large,
// and the job's thread may have little stack.
std::unique_ptr<trace::Header> describe_process();

}  // namespace whyhang::interpose
