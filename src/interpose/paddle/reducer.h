// paddle::distributed::EagerReducer, the C++ half of DataParallel. It calls its buckets groups.
#pragma once

#include <cstddef>

#include "interpose/replica/replica.h"

namespace whyhang::interpose::paddle {

void initialize_groups(void (*real)(void*, const Buckets*), void* reducer, const Buckets* buckets);
void destroy_reducer(void (*real)(void*), void* reducer);
void prepare_for_backward(void (*real)(void*, void*), void* reducer, void* outputs);
void gradient_hook(void (*real)(void*, std::size_t), void* reducer, std::size_t parameter);
void mark_ready(void (*real)(void*, std::size_t, bool), void* reducer, std::size_t parameter, bool has_gradient);
void reduce_group(void (*real)(void*, void*, int), void* reducer, void* group, int index);
void reduce_used_map(void (*real)(void*), void* reducer);
void finalize_backward(void (*real)(void*), void* reducer);
// Older versions lack the last parameter.
void backward(void (*real)(void*, void*, bool, void*), void* losses, void* gradients, bool retains_graph,
              void* dump_path);

}  // namespace whyhang::interpose::paddle
