// Models under FSDP, DeepSpeed, Megatron-Core or DDP's python_reducer. They are recorded like DDP's, but without a
// Reducer to tell of them: a forward comes from the adapter or a range, and the uses and gradients of parameters come
// from autograd.
#pragma once

#include <cstdint>

#include "interpose/calls/threads.h"
#include "interpose/torch/abi.h"
#include "trace/ddp_entries.h"

namespace whyhang::interpose::torch {

// These take the GIL.
void adopt_python_reducer(trace::Writer& writer, std::size_t parameters);  // within the constructor of any Reducer
void begin_any_backward(trace::Writer& writer);
void begin_wrapped_forward(trace::Wrapper wrapper);
void begin_sharded_backward(trace::Wrapper wrapper);

void end_wrapped_backward(bool raised);

[[gnu::visibility("hidden")]] inline constinit bool watches_wrapped_parameters = false;
void note_wrapped_use(const Tensor& leaf, const void* accumulator);
using Accumulation = Returned<3>(void*, void*);
Returned<3> accumulate_gradient(Accumulation* real, void* accumulator, void* gradients);
// The real function, once it is known and for as long as no parameters are watched.
[[gnu::visibility("hidden")]] inline constinit Accumulation* unwatched_accumulation = nullptr;
inline Accumulation* shorten_accumulation(void* /*accumulator*/, void* /*gradients*/) {
  return trace::load(unwatched_accumulation);
}

// Of FSDP2's group of parameters. Its name is none for any other object.
trace::ModuleEntry describe_unit(trace::Writer& writer, const void* object);
// Marks the parameters in the Python list as reduced, and returns the numbers of the unit's others, after their count.
trace::Ref note_reduction_of_unit(trace::Writer& writer, const void* unit, const char* list);

}  // namespace whyhang::interpose::torch
