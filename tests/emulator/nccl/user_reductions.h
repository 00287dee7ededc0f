#pragma once

#include <nccl.h>

#include <array>
#include <cstddef>
#include <map>
#include <optional>

namespace emulator::nccl {

// What a rank multiplies its own input by before a sum.
struct Premultiplier {
  ncclDataType_t type = ncclFloat32;
  alignas(8) std::array<std::byte, 8> immediate{};
  const std::byte* on_device = nullptr;  // Read as the collective runs.

  const std::byte* scalar() const { return on_device ? on_device : immediate.data(); }
};

// As in NCCL, the handle of an operator differs from rank to rank.
class UserReductions {
 public:
  explicit UserReductions(int rank) : first_handle_((rank + 1) * kHandlesPerRank) {}

  ncclRedOp_t create(const Premultiplier& premultiplier) {
    int handle = first_handle_;
    while (!by_handle_.try_emplace(handle, premultiplier).second) ++handle;
    return static_cast<ncclRedOp_t>(handle);
  }

  bool destroy(ncclRedOp_t handle) { return by_handle_.erase(handle) > 0; }

  std::optional<Premultiplier> find(ncclRedOp_t handle) const {
    const auto found = by_handle_.find(handle);
    return found == by_handle_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  static constexpr int kHandlesPerRank = 65536;

  const int first_handle_;
  std::map<int, Premultiplier> by_handle_;
};

}  // namespace emulator::nccl
