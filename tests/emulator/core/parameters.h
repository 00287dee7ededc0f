// The layout of a kernel's parameters, read from its code. Empty if the code does not have the kernel.

#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

namespace emulator {

struct Parameter {
  size_t offset = 0;
  size_t bytes = 0;
};

std::optional<std::vector<Parameter>> parameters_in_cubin(std::string_view cubin, std::string_view kernel);
std::optional<std::vector<Parameter>> parameters_in_ptx(std::string_view ptx, std::string_view kernel);

}  // namespace emulator
