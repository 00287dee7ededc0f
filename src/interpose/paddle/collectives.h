// Paddle's start, and its collectives over Gloo, each of which ends before it returns.
#pragma once

#include <cstddef>
#include <cstdint>

#include "trace/operation.h"

namespace whyhang::interpose::paddle {

struct DenseTensor;
using Tag = std::uint32_t;
template <typename... Args>
using Method = void (*)(void*, Args...);

void* init_module(void* (*real)());
void connect_store(Method<void*, std::uint16_t, bool, std::size_t, int> real, void* store, void* host,
                   std::uint16_t port, bool is_server, std::size_t ranks, int timeout);
void construct_context(Method<int, int, void*, void*> real, void* context, int rank, int size, void* store,
                       void* device);

void all_reduce(Method<void*, const DenseTensor*, int, Tag> real, void* context, void* output, const DenseTensor* input,
                int reduction, Tag tag);
void reduce(Method<void*, const DenseTensor*, int, int, Tag> real, void* context, void* output,
            const DenseTensor* input, int reduction, int root, Tag tag);
template <trace::Operation kOperation>
void rooted(Method<void*, const DenseTensor*, int, Tag> real, void* context, void* output, const DenseTensor* input,
            int root, Tag tag);
void scatter(Method<const DenseTensor*, void*, int, int, Tag> real, void* context, const DenseTensor* output,
             void* input, int root, int size, Tag tag);
void all_gather(Method<void*, const DenseTensor*, Tag> real, void* context, void* output, const DenseTensor* input,
                Tag tag);
void barrier(Method<> real, void* context);
template <trace::Operation kOperation>
void transfer(Method<const DenseTensor*, int, Tag> real, void* context, const DenseTensor* tensor, int peer, Tag tag);

}  // namespace whyhang::interpose::paddle
