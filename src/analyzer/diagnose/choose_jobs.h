#pragma once

#include "analyzer/load/evidence.h"

namespace whyhang {

// Leaves in `evidence.jobs` those to diagnose: the traces', or else the best that dumps and logs give.
void choose_jobs(Evidence& evidence);

}  // namespace whyhang
