#include "cli/selftest/environment.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <string>
#include <vector>

#include "monitor/launch/recording.h"
#include "trace/settings.h"

namespace whyhang::cli::selftest {
namespace {

// Each is how a name starts.
// clang-format off
constexpr std::array kDroppedVariables{
    "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_", "TORCHELASTIC_", "SLURM_", "OMPI_", "PMI",
    "NCCL_", "GLOO_", "TORCH_NCCL_", "TORCH_GLOO_", "TORCH_FR_", "TORCH_DIST", "KINETO_", "PYTORCH_NO_CUDA_MEMORY",
    "CUDA_LAUNCH_BLOCKING", "CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_DISABLE_PTX_JIT", "CUDA_FORCE_PTX_JIT",
    "PYTHONSAFEPATH", "PYTHONINSPECT", "PYTHONWARNINGS", "PYTHONOPTIMIZE"};
// NCCL may not work on this machine without them.
constexpr std::array kKeptVariables{"NCCL_P2P_", "NCCL_SHM_", "NCCL_CUMEM_", "NCCL_NVLS_", "NCCL_MNNVL_", "NCCL_TOPO_FILE"};

constexpr std::array<std::pair<const char*, const char*>, 8> kSetVariables{{
    {"GLOO_SOCKET_IFNAME", "lo"}, {"NCCL_SOCKET_IFNAME", "lo"},
    {"NCCL_NET", "Socket"}, {"NCCL_NET_PLUGIN", "none"}, {"NCCL_IB_DISABLE", "1"},
    {"NCCL_RAS_ENABLE", "0"},  // its port is shared with every job on the machine
    {"NCCL_DEBUG", "WARN"}, {"OMP_NUM_THREADS", "1"}}};
// clang-format on

#define WHYHANG_SETTING_ADDRESS(name, ...) &trace::name,
constexpr std::array kAllSettings{WHYHANG_SETTINGS(WHYHANG_SETTING_ADDRESS)};

bool is_dropped(std::string_view name) {
  const auto starts_it = [&](const char* start) { return name.starts_with(start); };
  const auto is_it = [&](const trace::Setting* setting) {
    return setting != &trace::kNoColourSetting && name == setting->variable;
  };
  return std::ranges::any_of(kAllSettings, is_it) ||
         (std::ranges::any_of(kDroppedVariables, starts_it) && std::ranges::none_of(kKeptVariables, starts_it));
}

std::string without_our_library(std::string preloaded) {
  std::ranges::replace(preloaded, ':', ' ');
  std::istringstream libraries(preloaded);
  std::string others;
  for (std::string library; libraries >> library;) {
    if (!library.ends_with("libwhyhang.so")) others += (others.empty() ? "" : ":") + library;
  }
  return others;
}

}  // namespace

void isolate_environment() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry)
    names.emplace_back(std::string_view(*entry).substr(0, std::string_view(*entry).find('=')));
  for (const std::string& name : names) {
    if (is_dropped(name)) unsetenv(name.c_str());
  }
  for (const auto& [name, value] : kSetVariables) setenv(name, value, 1);
  // So that a launch is placed at the job's line.
  setenv(trace::kFrameworkPathsSetting.variable, "/cuda_driver.py", 1);
  if (const char* preloaded = std::getenv(kPreloadVariable))
    setenv(kPreloadVariable, without_our_library(preloaded).c_str(), 1);
}

}  // namespace whyhang::cli::selftest
