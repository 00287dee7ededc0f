#include "nccl/reduction.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <type_traits>

namespace emulator::nccl {
namespace {

// How elements are stored, and the type in which they are combined.
template <typename StoredType, typename WideType = StoredType>
struct Element {
  using Stored = StoredType;
  using Wide = WideType;
};

template <typename Visitor>
void visit(ncclDataType_t type, Visitor visitor) {
  switch (type) {
    case ncclInt8: return visitor(Element<int8_t>{});
    case ncclUint8: return visitor(Element<uint8_t>{});
    case ncclInt32: return visitor(Element<int32_t>{});
    case ncclUint32: return visitor(Element<uint32_t>{});
    case ncclInt64: return visitor(Element<int64_t>{});
    case ncclUint64: return visitor(Element<uint64_t>{});
    case ncclFloat16: return visitor(Element<__half, float>{});
    case ncclBfloat16: return visitor(Element<__nv_bfloat16, float>{});
    case ncclFloat32: return visitor(Element<float>{});
    case ncclFloat64: return visitor(Element<double>{});
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 24, 0)
    case ncclFloat8e4m3: return visitor(Element<__nv_fp8_e4m3, float>{});
    case ncclFloat8e5m2: return visitor(Element<__nv_fp8_e5m2, float>{});
#endif
    default: return;
  }
}

template <typename T>
T combine(T left, T right, ncclRedOp_t reduction) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (reduction) {
    case ncclMax: return std::max(left, right);
    case ncclMin: return std::min(left, right);
    case ncclProd: return static_cast<T>(static_cast<Wrapping>(left) * static_cast<Wrapping>(right));
    default: return static_cast<T>(static_cast<Wrapping>(left) + static_cast<Wrapping>(right));
  }
}

}  // namespace

size_t width_of(ncclDataType_t type) {
  size_t width = 0;
  visit(type, [&]<typename E>(E) { width = sizeof(typename E::Stored); });
  return width;
}

void reduce(const std::byte* parts, int ranks, size_t count, ncclDataType_t type, ncclRedOp_t reduction, void* result) {
  visit(type, [&]<typename E>(E) {
    using Stored = typename E::Stored;
    using Wide = typename E::Wide;
    const auto* elements = reinterpret_cast<const Stored*>(parts);
    for (size_t index = 0; index < count; ++index) {
      auto value = static_cast<Wide>(elements[index]);
      for (int rank = 1; rank < ranks; ++rank) {
        value = combine(value, static_cast<Wide>(elements[rank * count + index]), reduction);
      }
      if (reduction == ncclAvg) value = static_cast<Wide>(value / static_cast<Wide>(ranks));
      static_cast<Stored*>(result)[index] = static_cast<Stored>(value);
    }
  });
}

void scale(std::byte* values, size_t count, ncclDataType_t type, const std::byte* scalar) {
  visit(type, [&]<typename E>(E) {
    using Stored = typename E::Stored;
    using Wide = typename E::Wide;
    const auto factor = static_cast<Wide>(*reinterpret_cast<const Stored*>(scalar));
    for (Stored& value : std::span(reinterpret_cast<Stored*>(values), count)) {
      value = static_cast<Stored>(combine(static_cast<Wide>(value), factor, ncclProd));
    }
  });
}

}  // namespace emulator::nccl
