#pragma once

#include <nccl.h>

#include <cstddef>

namespace emulator::nccl {

// Zero for a type that NCCL does not have.
size_t width_of(ncclDataType_t type);

// Reduces `ranks` consecutive arrays of `count` elements, in rank order so that every rank and run gets the same bits.
void reduce(const std::byte* parts, int ranks, size_t count, ncclDataType_t type, ncclRedOp_t reduction, void* result);

void scale(std::byte* values, size_t count, ncclDataType_t type, const std::byte* scalar);

}  // namespace emulator::nccl
