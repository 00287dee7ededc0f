#pragma once

#include "trace/format.h"

namespace whyhang::interpose {

// A header for this process, with what the launcher's variables say of its rank, job and attempt.
trace::Header describe_process();

}  // namespace whyhang::interpose
