// The errors of a GPU that are told apart, in CUDA's own words. A trace holds a place in this list, and never a
// message.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace whyhang::trace {

struct DeviceError {
  std::string_view text;
  bool is_of_hardware = false;  // no program can bring it about
  bool is_of_a_kernel = false;
};

// Traces count them from one, so new ones go last.
inline constexpr std::array kDeviceErrors{
    DeviceError{"uncorrectable ECC error encountered", true},
    DeviceError{"uncorrectable NVLink error detected", true},
    DeviceError{"system not yet initialized", true},
    DeviceError{"unspecified launch failure"},
    DeviceError{.text = "an illegal memory access was encountered", .is_of_a_kernel = true},
    DeviceError{.text = "an illegal instruction was encountered", .is_of_a_kernel = true},
    DeviceError{.text = "misaligned address", .is_of_a_kernel = true},
    DeviceError{.text = "device-side assert triggered", .is_of_a_kernel = true},
    DeviceError{"the launch timed out and was terminated"},
    DeviceError{"Invalid access of peer GPU memory over nvlink or a hardware error"},
    DeviceError{"busy or unavailable"},
};

// Zero if the text holds none.
inline std::uint8_t number_of_device_error(std::string_view text) {
  for (std::size_t index = 0; index < kDeviceErrors.size(); ++index) {
    if (text.find(kDeviceErrors[index].text) != std::string_view::npos) return static_cast<std::uint8_t>(index + 1);
  }
  return 0;
}

inline const DeviceError* device_error_numbered(std::uint8_t number) {
  return number > 0 && number <= kDeviceErrors.size() ? &kDeviceErrors[number - 1] : nullptr;
}

}  // namespace whyhang::trace
