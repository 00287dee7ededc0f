#include "interpose/torch/abi.h"

#include <atomic>
#include <cstring>
#include <mutex>

#include "interpose/loader/hook.h"

namespace whyhang::interpose::torch {
namespace {

std::atomic<std::size_t> object_header_bytes = 0;

template <typename T>
T field(const void* object, std::size_t offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(object) + offset, sizeof value);
  return value;
}

template <typename Function>
Function* find(const char* symbol) {
  return reinterpret_cast<Function*>(find_real_symbol(symbol, kLibrary));
}

// The C interface came after PyTorch 2.1.
struct TensorQueries {
  using C = int(const Tensor*, std::int64_t*);
  C* count = find<C>("aoti_torch_get_numel");
  int (*type)(const Tensor*, std::int32_t*) = find<int(const Tensor*, std::int32_t*)>("aoti_torch_get_dtype");
  bool current = count != nullptr && type != nullptr;
  std::int64_t (*old_count)(const void*) =
      current ? nullptr : find<std::int64_t(const void*)>("_ZNK3c1010TensorImpl12numel_customEv");
  std::int8_t (*old_type)(const Tensor&, const Tensor&) =
      current ? nullptr
              : find<std::int8_t(const Tensor&, const Tensor&)>("_ZN2at6native11result_typeERKNS_6TensorES3_");
};

// By c10::ScalarType, whose numbers are fixed by saved models.
trace::DataType data_type_of(std::int32_t scalar_type) {
  using enum trace::DataType;
  constexpr std::array kTypes{uint8,         int8,      int16,      int32,   int64,   float16, float32, float64,
                              complex32,     complex64, complex128, boolean, unknown, unknown, unknown, bfloat16,
                              unknown,       unknown,   unknown,    unknown, unknown, unknown, unknown, float8_e5m2,
                              float8_e4m3fn, unknown,   unknown,    uint16,  uint32,  uint64};
  return static_cast<std::size_t>(scalar_type) < kTypes.size() ? kTypes[scalar_type] : unknown;
}

}  // namespace

trace::Signature describe(trace::Operation operation, std::span<const Tensor> tensors) {
  static const TensorQueries ask;
  trace::Signature signature{.operation = operation};
  if (tensors.empty() || (!ask.current && (ask.old_count == nullptr || ask.old_type == nullptr))) return signature;
  signature.count = 0;
  for (const Tensor& tensor : tensors) {
    std::int64_t count = 0;
    if (!ask.current) count = ask.old_count(tensor.implementation);
    if (ask.current && ask.count(&tensor, &count) != 0) return {.operation = operation};
    signature.count += count;
  }
  std::int32_t type = -1;
  if (ask.current) {
    ask.type(tensors.data(), &type);
  } else {
    type = static_cast<std::uint8_t>(ask.old_type(tensors.front(), tensors.front()));
  }
  signature.type = data_type_of(type);
  return signature;
}

const void* data_of(std::span<const Tensor> tensors) {
  static auto* const get_data = find<int(const Tensor*, void**)>("aoti_torch_get_data_ptr");
  void* data = nullptr;
  if (get_data != nullptr && !tensors.empty()) get_data(tensors.data(), &data);
  return data;
}

std::span<const std::int64_t> sizes_of(const Tensor& tensor) {
  static auto* const get_dimensions = find<int(const Tensor*, std::int64_t*)>("aoti_torch_get_dim");
  static auto* const get_sizes = find<int(const Tensor*, std::int64_t**)>("aoti_torch_get_sizes");
  std::int64_t dimensions = 0;
  std::int64_t* sizes = nullptr;
  if (get_dimensions == nullptr || get_sizes == nullptr || get_dimensions(&tensor, &dimensions) != 0 ||
      get_sizes(&tensor, &sizes) != 0)
    return {};
  return {sizes, static_cast<std::size_t>(dimensions)};
}

void learn_object_header(const void* backend, int rank, int size) {
  struct Layout {
    std::size_t header;
    std::size_t before_rank;
  };
  constexpr std::size_t kOptionalSequenceNum = 24 + sizeof(std::mutex);  // comes first in PyTorch 2.1
  for (const auto [header, before_rank] : {Layout{16, 0}, Layout{24, 0}, Layout{24, kOptionalSequenceNum}}) {
    const std::size_t offset = header + before_rank;
    if (field<int>(backend, offset) == rank && field<int>(backend, offset + sizeof(int)) == size) {
      object_header_bytes = header;
      return;
    }
  }
}

std::int64_t timeout_in(const void* backend_options) {
  const std::size_t offset = object_header_bytes;
  return offset == 0 || backend_options == nullptr ? 0 : field<std::int64_t>(backend_options, offset);
}

// A ReduceOp is a virtual table, counts that are zero in a member, the operator, and a factor for PREMUL_SUM.
trace::Reduction reduction_in(const void* options) {
  using enum trace::Reduction;
  constexpr std::size_t kWord = sizeof(void*);
  const std::size_t offset = object_header_bytes;
  if (offset == 0 || field<std::uintptr_t>(options, 0) == 0) return unknown;
  for (std::size_t count = kWord; count < offset; count += kWord) {
    if (field<std::uintptr_t>(options, count) != 0) return unknown;
  }
  // trace::Reduction follows the order of ReduceOp::RedOpType.
  const unsigned value = field<std::uint8_t>(options, offset) + 1U;
  const bool has_factor = field<std::uintptr_t>(options, offset + kWord) != 0;
  constexpr auto kLast = static_cast<unsigned>(PREMUL_SUM);
  return value == kLast || (value < kLast && !has_factor) ? static_cast<trace::Reduction>(value) : unknown;
}

std::int64_t root_in(const void* options) { return field<std::int64_t>(options, 0); }

std::int64_t root_in_reduce_options(const void* options) {
  constexpr std::size_t kRestOfReduceOp = 16;
  return reduction_in(options) == trace::Reduction::unknown
             ? trace::kNoPeer
             : field<std::int64_t>(options, object_header_bytes + kRestOfReduceOp);
}

}  // namespace whyhang::interpose::torch
