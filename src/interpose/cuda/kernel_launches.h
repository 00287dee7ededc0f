// Records CUDA's launches, with a marker after each, so that the oldest unfinished one can be named.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "interpose/cuda/driver.h"
#include "trace/writer.h"

namespace whyhang::interpose::cuda {

struct KernelLaunch {
  CUfunction function;
  CUstream stream;
  void** arguments;  // null if they are in one buffer, which `extra` names
  void** extra;
  std::array<std::uint32_t, 3> grid;
  std::array<std::uint32_t, 3> block;
  std::uint32_t shared_bytes;
};

void before_launch(trace::Writer& writer, std::string_view name, const KernelLaunch& launch, CUcontext context);
void after_launch();
// Of any module.
void note_unload();

}  // namespace whyhang::interpose::cuda
