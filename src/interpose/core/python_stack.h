// Turns the Python stack into a call site: the user's own frames, without the framework's.
#pragma once

#include "interpose/core/python_frames.h"
#include "trace/writer.h"

namespace whyhang::interpose {

struct PythonCall {
  trace::Ref site;      // the user's innermost frame, or failing that an installed package's
  trace::Ref function;  // the public function of torch.distributed through which the call came
  bool in_user_code;
  bool shadows_joined_rank;  // inside the hook with which DDP's Join stands in for a rank that has run out of data
};

// Allocates only at the first sight of a function or line.
PythonCall read_python_stack(trace::Writer& writer);

}  // namespace whyhang::interpose
