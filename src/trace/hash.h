// The hash behind identities, digests and checksums. Its values are part of the trace format.
#pragma once

#include <cstdint>
#include <string_view>

namespace whyhang::trace {

class Hash {
 public:
  constexpr Hash& add(std::uint64_t word) {
    state_ = (state_ ^ word) * 0x9e3779b97f4a7c15U;
    state_ ^= state_ >> 32U;
    return *this;
  }
  constexpr Hash& add(std::string_view bytes) {
    for (const char byte : bytes) add(static_cast<unsigned char>(byte));
    return add(bytes.size());
  }
  Hash& add_address(const void* address) { return add(reinterpret_cast<std::uintptr_t>(address)); }

  // Never zero, which means "none" wherever a hash is stored.
  constexpr std::uint64_t value() const { return state_ == 0 ? 1 : state_; }

 private:
  std::uint64_t state_ = 0x243f6a8885a308d3U;
};

}  // namespace whyhang::trace
