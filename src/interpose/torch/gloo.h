// ProcessGroupGloo. A collective is counted where it is enqueued, since some are built from others and some raise
// first; the hooks on the operations only describe it. Sends and receives bypass the queue.
#pragma once

#include <cstdint>

#include "interpose/torch/abi.h"

namespace whyhang::interpose::torch::gloo {

using Work = Returned<1>;
using Options = const void*;
template <typename... Args>
using Method = Work (*)(void*, Args...);

void construct(void (*real)(void*, void*, int, int, void*), void* group, void* store, int rank, int size,
               void* options);
void destroy(void (*real)(void*), void* group);

Work all_reduce(Method<Tensors*, Options> real, void* group, Tensors* tensors, Options options);
Work broadcast(Method<Tensors*, Options> real, void* group, Tensors* tensors, Options options);
Work reduce(Method<Tensors*, Options> real, void* group, Tensors* tensors, Options options);
Work all_gather(Method<void*, Tensors*, Options> real, void* group, void* outputs, Tensors* inputs, Options options);
Work gather(Method<void*, Tensors*, Options> real, void* group, void* outputs, Tensors* inputs, Options options);
Work scatter(Method<Tensors*, void*, Options> real, void* group, Tensors* outputs, void* inputs, Options options);
Work reduce_scatter(Method<void*, void*, Options> real, void* group, void* outputs, void* inputs, Options options);
Work all_to_all(Method<void*, void*, Options> real, void* group, void* outputs, void* inputs, Options options);
Work all_to_all_single(Method<void*, void*, void*, void*, Options> real, void* group, void* output, void* input,
                       void* output_sizes, void* input_sizes, Options options);
Work barrier(Method<Options> real, void* group, Options options);
void monitored_barrier(void (*real)(void*, Options, bool), void* group, Options options, bool wait_for_all);

Work send(Method<Tensors*, int, int> real, void* group, Tensors* tensors, int peer, int tag);
Work recv(Method<Tensors*, int, int> real, void* group, Tensors* tensors, int peer, int tag);
Work recv_any_source(Method<Tensors*, int> real, void* group, Tensors* tensors, int tag);

void enqueue(void (*real)(void*, void**), void* group, void** work);
void finish(void (*real)(void*), void* work);
void finish_with_error(void (*real)(void*, void*), void* work, void* error);
bool wait_for_collective(bool (*real)(void*, std::int64_t), void* work, std::int64_t timeout_ms);
bool wait_for_transfer(bool (*real)(void*, std::int64_t), void* work, std::int64_t timeout_ms);

}  // namespace whyhang::interpose::torch::gloo
