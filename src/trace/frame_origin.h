// Whose code a Python file is. Traces and dumps must agree on which frame is the user's.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

#include "trace/host_entries.h"
#include "trace/settings.h"

namespace whyhang::trace {

inline constexpr std::size_t kUserFramesKept = 3;

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

inline bool is_declared_framework(std::string_view file) {
  for (std::string_view rest = kFrameworkPathsSetting.read(); !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find(':'));
    if (!part.empty() && contains(file, part)) return true;
    rest.remove_prefix(std::min(rest.size(), part.size() + 1));
  }
  return false;
}

// By its own folders, so that a PyTorch built from source counts and a user's folder named `torch` does not.
inline bool is_pytorch(std::string_view file) {
  constexpr std::array kParts{"-packages/torch/", "/torch/nn/",    "/torch/distributed/", "/torch/autograd/",
                              "/torch/utils/",    "/torch/optim/", "/torch/cuda/",        "/torch/_"};
  return std::ranges::any_of(kParts, [&](const char* part) { return contains(file, part); });
}

inline FrameKind kind_of_file(std::string_view file) {
  if (is_pytorch(file) || contains(file, "/torchinductor_") || is_declared_framework(file)) return FrameKind::framework;
  if (contains(file, "/site-packages/") || contains(file, "/dist-packages/") || file == "<string>") {
    return FrameKind::package;
  }
  const bool standard = file.starts_with('<') || contains(file, "/lib/python3") || contains(file, "/lib64/python3");
  return standard || file.empty() ? FrameKind::framework : FrameKind::user;
}

inline bool is_distributed_function(std::string_view file, std::string_view function) {
  return file.ends_with("/distributed/distributed_c10d.py") && !function.starts_with('_') && !function.starts_with('<');
}

}  // namespace whyhang::trace
