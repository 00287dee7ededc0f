#pragma once

#include <cstdint>

#include "analyzer/barrier/ir/ir.h"

namespace whyhang::barrier {

constexpr std::uint64_t low_bits(std::uint64_t value, unsigned width) {
  return width >= 64 ? value : value & ((1ULL << width) - 1);
}

constexpr std::int64_t as_signed(std::uint64_t value, unsigned width) {
  const std::uint64_t sign = 1ULL << (width - 1);
  return static_cast<std::int64_t>((low_bits(value, width) ^ sign) - sign);
}

double as_real(std::uint64_t bits, unsigned width);
std::uint64_t bits_of_real(double value, unsigned width);

// The result of an operation that is_computable(). It is defined for all inputs, as on a GPU.
std::uint64_t compute(Op op, unsigned width, std::uint32_t detail, std::uint64_t a, std::uint64_t b = 0,
                      std::uint64_t c = 0);

}  // namespace whyhang::barrier
