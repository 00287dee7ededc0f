#include "analyzer/barrier/ir/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace whyhang::barrier {
namespace {

__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

template <typename Number>
std::uint64_t relates(Number a, Number b, std::uint32_t relations) {
  const std::uint32_t found = a < b ? kLess : a == b ? kEqual : a > b ? kGreater : kUnordered;
  return (relations & found) != 0 ? 1 : 0;
}

double round_to_whole(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::toward_zero: return std::trunc(value);
    case Rounding::down: return std::floor(value);
    case Rounding::up: return std::ceil(value);
    default: return std::nearbyint(value);
  }
}

std::uint64_t reversed(std::uint64_t value, unsigned width) {
  std::uint64_t result = 0;
  for (unsigned bit = 0; bit < width; ++bit) result = (result << 1U) | ((value >> bit) & 1U);
  return result;
}

// Each nibble of the selector picks one of eight bytes; its top bit asks for that byte's sign instead.
std::uint64_t permuted(std::uint64_t bytes, std::uint64_t selector) {
  std::uint64_t result = 0;
  for (unsigned index = 0; index < 4; ++index, selector >>= 4U) {
    std::uint64_t byte = (bytes >> (8 * (selector & 7U))) & 0xffU;
    if ((selector & 8U) != 0) byte = byte >= 0x80 ? 0xff : 0;
    result |= byte << (8 * index);
  }
  return result;
}

std::uint64_t compute_real(Op op, unsigned width, std::uint32_t detail, std::uint64_t a, std::uint64_t b) {
  const double x = as_real(a, width);
  const double y = as_real(b, width);
  constexpr double kLargestWhole = 9.2e18;
  switch (op) {
    case Op::compare_float: return relates(x, y, detail);
    case Op::float_add: return bits_of_real(x + y, width);
    case Op::float_subtract: return bits_of_real(x - y, width);
    case Op::float_multiply: return bits_of_real(x * y, width);
    case Op::float_divide: return bits_of_real(x / y, width);
    case Op::float_min: return bits_of_real(std::fmin(x, y), width);
    case Op::float_max: return bits_of_real(std::fmax(x, y), width);
    case Op::float_round: return bits_of_real(round_to_whole(x, static_cast<Rounding>(detail)), width);
    case Op::float_resize: return bits_of_real(as_real(a, width == 32 ? 64 : 32), width);
    case Op::float_from_int:
      return bits_of_real(detail != 0 ? static_cast<double>(as_signed(a, 64)) : static_cast<double>(a), width);
    default:
      if (x > kLargestWhole && x < 0x1p64) return static_cast<std::uint64_t>(x);
      return std::isnan(x) ? 0 : static_cast<std::int64_t>(std::clamp(x, -kLargestWhole, kLargestWhole));
  }
}

}  // namespace

double as_real(std::uint64_t bits, unsigned width) {
  return width == 32 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits)) : std::bit_cast<double>(bits);
}

std::uint64_t bits_of_real(double value, unsigned width) {
  return width == 32 ? std::bit_cast<std::uint32_t>(static_cast<float>(value)) : std::bit_cast<std::uint64_t>(value);
}

std::uint64_t compute(Op op, unsigned width, std::uint32_t detail, std::uint64_t a, std::uint64_t b, std::uint64_t c) {
  const std::uint64_t x = low_bits(a, width);
  const std::uint64_t y = low_bits(b, width);
  const std::int64_t signed_x = as_signed(a, width);
  const std::int64_t signed_y = as_signed(b, width);
  const std::uint64_t shift = low_bits(b, 32);
  switch (op) {
    case Op::copy: return a;
    case Op::add: return low_bits(a + b, width);
    case Op::subtract: return low_bits(a - b, width);
    case Op::multiply: return low_bits(a * b, width);
    case Op::multiply_high_unsigned: return static_cast<std::uint64_t>((UnsignedWide{x} * y) >> width);
    case Op::multiply_high_signed:
      return low_bits(static_cast<std::uint64_t>(static_cast<UnsignedWide>(Wide{signed_x} * signed_y) >> width), width);
    case Op::divide_unsigned: return y == 0 ? 0 : x / y;
    case Op::divide_signed: return y == 0 ? 0 : low_bits(signed_y == -1 ? 0 - x : signed_x / signed_y, width);
    case Op::remainder_unsigned: return y == 0 ? x : x % y;
    case Op::remainder_signed: return y == 0 ? x : signed_y == -1 ? 0 : low_bits(signed_x % signed_y, width);
    case Op::min_unsigned: return std::min(x, y);
    case Op::min_signed: return signed_x < signed_y ? x : y;
    case Op::max_unsigned: return std::max(x, y);
    case Op::max_signed: return signed_x > signed_y ? x : y;
    case Op::bit_and: return x & y;
    case Op::bit_or: return x | y;
    case Op::bit_xor: return x ^ y;
    case Op::shift_left: return shift >= width ? 0 : low_bits(x << shift, width);
    case Op::shift_right_unsigned: return shift >= width ? 0 : x >> shift;
    case Op::shift_right_signed: {
      const auto places = static_cast<unsigned>(std::min<std::uint64_t>(shift, width - 1));
      return low_bits(as_signed(x >> places, width - places), width);
    }
    case Op::zero_extend: return x;
    case Op::sign_extend: return signed_x;
    case Op::count_ones: return std::popcount(x);
    case Op::leading_zeros: return std::countl_zero(x) - (64 - width);
    case Op::reverse_bits: return reversed(x, width);
    case Op::permute_bytes: return permuted(x | (y << 32U), c);
    case Op::join: return low_bits(a, 32) | (b << 32U);
    case Op::compare_unsigned: return relates(x, y, detail);
    case Op::compare_signed: return relates(signed_x, signed_y, detail);
    case Op::float_multiply_add:
      return bits_of_real(std::fma(as_real(a, width), as_real(b, width), as_real(c, width)), width);
    case Op::select: return (a & 1U) != 0 ? b : c;
    default: return compute_real(op, width, detail, a, b);
  }
}

}  // namespace whyhang::barrier
