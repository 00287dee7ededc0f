// The environment variables that steer recording. The command sets them and the library reads them.
// `whyhang explain settings` and docs/settings.md are made from this list.
#pragma once

#include <cstdlib>
#include <string_view>

namespace whyhang::trace {

struct Setting {
  const char* variable;
  std::string_view fallback;
  std::string_view flag;  // that does the same
  std::string_view help;

  std::string_view read() const {
    const char* value = std::getenv(variable);
    return value != nullptr && *value != '\0' ? value : fallback;
  }
  bool is_on() const { return read() != "0"; }
};

// clang-format off
#define WHYHANG_SETTINGS(X) \
  X(kDirectorySetting, "WHYHANG_DIR", "whyhang-traces", "-o", \
    "The folder for traces.") \
  X(kTimeoutSetting, "WHYHANG_TIMEOUT", "60", "", \
    "Seconds after which a wait counts as a stall, for a job that runs under `LD_PRELOAD` alone. The commands " \
    "take `--timeout` instead.") \
  X(kAllowSetting, "WHYHANG_ALLOW", "", "--allow", \
    "Hazards that are intended, each as `CODE` or `CODE:PATTERN`, between spaces.") \
  X(kKernelsSetting, "WHYHANG_KERNELS", "0", "--kernels", \
    "`1` records CUDA and SYCL launches, to name a kernel that never ends.") \
  X(kBarriersSetting, "WHYHANG_BARRIERS", "0", "--barriers", \
    "`1` checks the barriers of each distinct launch. It implies `WHYHANG_KERNELS`.") \
  X(kProgressSetting, "WHYHANG_PROGRESS", "auto", "--progress", \
    "How the GPU is followed through NCCL calls: `events`, `writes` (stream writes, else events) or `off`. `auto` " \
    "takes events.") \
  X(kNcclProfilerSetting, "WHYHANG_NCCL_PROFILER", "auto", "--nccl-profiler", \
    "`1` listens to NCCL's profiler interface, to name the hosts of a stalled transfer. `auto` does so only for an " \
    "NCCL whose calls cannot be seen otherwise, and `0` never.") \
  X(kNativeStacksSetting, "WHYHANG_NATIVE_STACKS", "0", "--native-stacks", \
    "`1` lets a stalled rank be sent one signal, in whose handler its native stack is read.") \
  X(kHistorySetting, "WHYHANG_HISTORY", "32768", "", \
    "How many of its latest calls a trace keeps.") \
  X(kFrameworkPathsSetting, "WHYHANG_FRAMEWORK_PATHS", "", "", \
    "Parts of paths, between colons, whose Python frames are not yours, such as a wrapper of your team's.") \
  X(kSnapshotsSetting, "WHYHANG_SNAPSHOTS", "auto", "", \
    "Whether the live trace stays on local storage and is copied into the folder: `always`, `never`, or `auto`, " \
    "which does so on network file systems.") \
  X(kVerdictSetting, "WHYHANG_VERDICT", "1", "", \
    "`0` keeps a job that runs under `LD_PRELOAD` alone from printing its verdict.") \
  X(kStateLinesSetting, "WHYHANG_STATE_LINES", "1", "", \
    "`0` keeps stalled ranks from printing their state where the folder does not hold the whole job.") \
  X(kInvocationSetting, "WHYHANG_INVOCATION", "", "", \
    "Set by `run` and `check` to mark their processes, so that older traces in the folder are left alone.") \
  X(kInjectionSetting, "CUDA_INJECTION64_PATH", "", "", \
    "NVIDIA's own: a library that its driver loads. When kernels are recorded and this is unset, `run`, `check` " \
    "and `env` point it at whyhang's, which then sees kernels where CUDA is linked statically.") \
  X(kNoColourSetting, "NO_COLOR", "", "", \
    "Any text turns colours off. They are only ever used on a terminal.")
// clang-format on

#define WHYHANG_SETTING_CONSTANT(name, ...) inline constexpr Setting name{__VA_ARGS__};
WHYHANG_SETTINGS(WHYHANG_SETTING_CONSTANT)

inline bool records_kernels() { return kKernelsSetting.is_on() || kBarriersSetting.is_on(); }

}  // namespace whyhang::trace
