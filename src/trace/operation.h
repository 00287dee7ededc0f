// The vocabulary of communication. The numbers are part of the trace format: append, never renumber.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace whyhang::trace {

// clang-format off
#define WHYHANG_OPERATIONS(X) \
  X(unknown) X(all_reduce) X(broadcast) X(reduce) X(all_gather) X(reduce_scatter) X(all_to_all) X(gather) X(scatter) \
  X(barrier) X(send) X(recv)
#define WHYHANG_DATA_TYPES(X) \
  X(unknown) X(uint8) X(int8) X(int16) X(int32) X(int64) X(uint16) X(uint32) X(uint64) X(float16) X(bfloat16) \
  X(float32) X(float64) X(complex32) X(complex64) X(complex128) X(boolean) X(float8_e4m3fn) X(float8_e5m2)
#define WHYHANG_REDUCTIONS(X) \
  X(unknown) X(SUM) X(AVG) X(PRODUCT) X(MIN) X(MAX) X(BAND) X(BOR) X(BXOR) X(PREMUL_SUM)
#define WHYHANG_BACKENDS(X) X(unknown) X(gloo) X(nccl) X(mpi) X(oneccl) X(c10d)
// clang-format on

#define WHYHANG_ENUMERATOR(name) name,
#define WHYHANG_SPELLING(name) std::string_view{#name},
#define WHYHANG_NAMED_ENUM(Type, LIST)                                         \
  enum class Type : std::uint8_t { LIST(WHYHANG_ENUMERATOR) };                 \
  constexpr std::string_view name_of(Type value) {                             \
    constexpr std::array names{LIST(WHYHANG_SPELLING)};                        \
    const auto index = static_cast<std::size_t>(value);                        \
    return names[index < names.size() ? index : 0]; /* from a later release */ \
  }

WHYHANG_NAMED_ENUM(Operation, WHYHANG_OPERATIONS)
WHYHANG_NAMED_ENUM(DataType, WHYHANG_DATA_TYPES)
WHYHANG_NAMED_ENUM(Reduction, WHYHANG_REDUCTIONS)
WHYHANG_NAMED_ENUM(Backend, WHYHANG_BACKENDS)

inline constexpr std::uint64_t kNoCount = ~std::uint64_t{0};
inline constexpr std::int32_t kNoPeer = -1;
inline constexpr std::int32_t kAnyTag = -1;

// What every member of a communicator must pass alike to one collective. What may legally differ, such as the sizes
// in an all_to_all, is left unknown.
struct Signature {
  std::uint64_t count = kNoCount;  // elements
  std::int32_t peer = kNoPeer;     // communicator rank of the root, or of the other end of a send or recv
  Operation operation{};
  DataType type{};
  Reduction reduction{};
  std::uint8_t padding = 0;

  bool operator==(const Signature&) const = default;
};
static_assert(sizeof(Signature) == 16);

// Zero if it is unknown.
constexpr std::uint64_t bytes_of(DataType type) {
  using enum DataType;
  switch (type) {
    case uint8:
    case int8:
    case boolean:
    case float8_e4m3fn:
    case float8_e5m2: return 1;
    case int16:
    case uint16:
    case float16:
    case bfloat16: return 2;
    case int32:
    case uint32:
    case float32:
    case complex32: return 4;
    case int64:
    case uint64:
    case float64:
    case complex64: return 8;
    case complex128: return 16;
    default: return 0;
  }
}

constexpr bool is_floating(DataType type) {
  using enum DataType;
  return type == float16 || type == bfloat16 || type == float32 || type == float64;
}

// What a send and its receive must have alike: their bytes, as far as the type tells.
constexpr Signature size_of(const Signature& transfer) {
  return {.count = transfer.count * std::max<std::uint64_t>(bytes_of(transfer.type), 1)};
}

// MPI lets ranks describe the same bytes by different types.
constexpr Signature in_bytes(Signature signature) {
  if (signature.count != kNoCount) signature.count = size_of(signature).count;
  signature.type = DataType::unknown;
  return signature;
}

constexpr bool is_point_to_point(Operation operation) {
  return operation == Operation::send || operation == Operation::recv;
}

}  // namespace whyhang::trace
