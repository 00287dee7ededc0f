// NCCL keeps one handle for each event, and never says when it is done with one: a graph's replays name the events of
// its capture. So what we must know of an event rides in the bits that no address uses, beside the user's handle.
#pragma once

#include <cstdint>

#include "trace/operation.h"

namespace whyhang::interpose::nccl::profiler {

enum class HandleKind : std::uint8_t {
  users,  // of no interest to us
  group_call,
  deferred_call,  // to be recorded when its task is announced
  kernel_launch,
  transfer_task,
  proxy_event,  // the address is that of a ProxyEvent
};

struct Handle {
  HandleKind kind = HandleKind::users;
  void* address = nullptr;
  trace::DataType type{};  // of a deferred call

  static Handle unpack(void* packed) {
    const auto bits = reinterpret_cast<std::uint64_t>(packed);
    if (bits >> kMarkShift != kMark) return {.address = packed};
    // NOLINTNEXTLINE(bugprone-signed-bitwise): the shift is to extend the sign
    const auto address = static_cast<std::int64_t>(bits << kSpareBits) >> kSpareBits;
    return {static_cast<HandleKind>((bits >> kKindShift) & 7U), reinterpret_cast<void*>(address),
            static_cast<trace::DataType>((bits >> kTypeShift) & 31U)};
  }

  // The address alone, if it leaves no room for the rest.
  void* pack() const {
    void* packed = reinterpret_cast<void*>(kMark << kMarkShift | static_cast<std::uint64_t>(kind) << kKindShift |
                                           static_cast<std::uint64_t>(type) << kTypeShift |
                                           reinterpret_cast<std::uint64_t>(address) << kSpareBits >> kSpareBits);
    return kind != HandleKind::users && unpack(packed).address == address ? packed : address;
  }

 private:
  static constexpr std::uint64_t kMark = 0xa5;
  static constexpr unsigned kSpareBits = 16;
  static constexpr unsigned kMarkShift = 56;
  static constexpr unsigned kKindShift = 53;
  static constexpr unsigned kTypeShift = 48;
};

}  // namespace whyhang::interpose::nccl::profiler
