// Records where the user's own code for a DDP model is, and which framework wrapped it.
#pragma once

#include "trace/writer.h"

namespace whyhang::interpose::torch {

// From within DDP's constructor. It takes the GIL.
void record_model_source(trace::Writer& writer, trace::Ref model);

}  // namespace whyhang::interpose::torch
