// Finds and runs NVIDIA's disassembler, which is proprietary and is not part of whyhang.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace whyhang::barrier {

// Empty if there is none.
const std::string& nvdisasm_path();

struct NvdisasmOutput {
  std::string text;
  std::string errors;  // not empty if it failed
};

// `input` is the contents of the file that it is to read.
NvdisasmOutput run_nvdisasm(std::vector<std::string> options, std::string_view input);

}  // namespace whyhang::barrier
