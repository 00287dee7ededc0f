// Whose code a Python file is. Traces and dumps must agree on which frame is the user's.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>

#include "trace/atomic.h"
#include "trace/host_entries.h"
#include "trace/settings.h"

namespace whyhang::trace {

inline constexpr std::size_t kUserFramesKept = 3;

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// A rank copies the setting before its heartbeat starts, since the job's setenv could free the list under a getenv.
inline constinit const char* copy_of_framework_paths = nullptr;

inline bool is_declared_framework(std::string_view file) {
  const char* copy = load(copy_of_framework_paths);
  for (std::string_view rest = copy != nullptr ? copy : kFrameworkPathsSetting.read(); !rest.empty();) {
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

// The first name below site-packages or dist-packages, without ".py". Empty for a file that is elsewhere.
inline std::string_view package_of(std::string_view file) {
  constexpr std::array<std::string_view, 2> kFolders{"/site-packages/", "/dist-packages/"};
  for (const std::string_view folder : kFolders) {
    if (!contains(file, folder)) continue;
    file.remove_prefix(file.rfind(folder) + folder.size());
    return file.substr(0, file.find_first_of("/."));
  }
  return {};
}

// Those that may start a job or form its groups, and are never taken for an installed project of the user's.
inline bool is_known_library(std::string_view file) {
  constexpr std::array kPackages{"IPython",
                                 "_pytest",
                                 "absl",
                                 "accelerate",
                                 "apex",
                                 "click",
                                 "colossalai",
                                 "composer",
                                 "coverage",
                                 "debugpy",
                                 "decorator",
                                 "deepspeed",
                                 "fairscale",
                                 "fire",
                                 "horovod",
                                 "hydra",
                                 "ignite",
                                 "ipykernel",
                                 "lightning",
                                 "lightning_fabric",
                                 "lightning_utilities",
                                 "megatron",
                                 "mmengine",
                                 "mpi4py",
                                 "paddle",
                                 "peft",
                                 "pluggy",
                                 "pytest",
                                 "pytorch_lightning",
                                 "ray",
                                 "submitit",
                                 "timm",
                                 "torch_geometric",
                                 "torchmetrics",
                                 "torchvision",
                                 "transformers",
                                 "trl",
                                 "typer",
                                 "typing_extensions",
                                 "wandb",
                                 "wrapt"};
  return std::ranges::count(kPackages, package_of(file)) != 0;
}

inline FrameKind kind_of_file(std::string_view file) {
  if (is_pytorch(file) || contains(file, "/torchinductor_") || is_declared_framework(file)) return FrameKind::framework;
  if (!package_of(file).empty() || file == "<string>") return FrameKind::package;
  const bool standard = file.starts_with('<') || contains(file, "/lib/python3") || contains(file, "/lib64/python3");
  return standard || file.empty() ? FrameKind::framework : FrameKind::user;
}

// For the file of a site. Only the job can tell its own package from others, and it records theirs only for want of
// one.
inline bool may_be_users(std::string_view file) {
  const FrameKind kind = kind_of_file(file);
  return kind == FrameKind::user ||
         (kind == FrameKind::package && !package_of(file).empty() && !is_known_library(file));
}

inline bool is_distributed_function(std::string_view file, std::string_view function) {
  return file.ends_with("/distributed/distributed_c10d.py") && !function.starts_with('_') && !function.starts_with('<');
}

}  // namespace whyhang::trace
