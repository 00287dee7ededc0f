// As much of PyTorch's binary interface as the hooks need, without its headers, so that one build serves every version.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "interpose/loader/cxx_types.h"
#include "trace/operation.h"

namespace whyhang::interpose::torch {

inline constexpr std::string_view kLibrary = "libtorch_cpu";

// A signature with the tensors' total count and their type, or with neither if this PyTorch does not tell.
trace::Signature describe(trace::Operation operation, std::span<const Tensor> tensors);
// Of the first. Null, or none, if this PyTorch does not tell.
const void* data_of(std::span<const Tensor> tensors);
std::span<const std::int64_t> sizes_of(const Tensor& tensor);

// c10d::ReduceOp and c10d::Backend both begin with a reference count whose size changed after PyTorch 2.1. This finds
// it, by where a new backend has stored its rank and size.
void learn_object_header(const void* backend, int rank, int size);

// Of a Backend::Options, in milliseconds. The backend changes it in place. Zero before the header is known.
std::int64_t timeout_in(const void* backend_options);

// A symbol names the type of its options but not their layout, so these copy a few words and follow no pointer.
// Of AllreduceOptions and ReduceOptions, which begin with a ReduceOp. Unknown if that is not what is there.
trace::Reduction reduction_in(const void* options);
// Whatever is in the root's place, for the caller to check against the group's size. Broadcast, gather and scatter
// options begin with it.
std::int64_t root_in(const void* options);
std::int64_t root_in_reduce_options(const void* options);

}  // namespace whyhang::interpose::torch
