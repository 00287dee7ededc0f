// c10d::Reducer, the C++ half of DistributedDataParallel.
#pragma once

#include <cstddef>

#include "interpose/calls/threads.h"
#include "interpose/replica/replica.h"
#include "interpose/torch/abi.h"
#include "interpose/torch/adapter.h"

namespace whyhang::interpose::torch::ddp {

void verify_parameters(void (*real)(void*, void*, void*), void* group, void* parameters, void* logger);
void initialize_buckets(void (*real)(void*, Buckets*), void* reducer, Buckets* buckets);
void destroy(void (*real)(void*), void* reducer);
void set_static_graph(void (*real)(void*), void* reducer);
void reset_state(void (*real)(void*), void* reducer);
void prepare_for_forward(void (*real)(void*), void* reducer);
bool rebuild_buckets(bool (*real)(void*), void* reducer);
void prepare_for_backward(void (*real)(void*, void*), void* reducer, void* outputs);
void autograd_hook(void (*real)(void*, std::size_t), void* reducer, std::size_t parameter);
void mark_variable_ready(void (*real)(void*, std::size_t), void* reducer, std::size_t parameter);
void all_reduce_bucket(void (*real)(void*, void*), void* reducer, void* bucket);
bool should_skip_bucket(bool (*real)(void*, void*), void* reducer, void* bucket);
void all_reduce_used_map(void (*real)(void*), void* reducer);
void finalize_backward(void (*real)(void*), void* reducer);

// What autograd tells every replica.
void note_use_of(const Tensor& leaf, AccumulatorLookup* real);
void note_end_of_backward(const Caller& caller, bool raised, bool restricted_inputs);
void note_optimizer_step();

}  // namespace whyhang::interpose::torch::ddp
