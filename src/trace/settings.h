// The environment variables that steer recording. The command sets them and the library reads them.
#pragma once

#include <cstdlib>
#include <string_view>

namespace whyhang::trace {

struct Setting {
  const char* variable;
  std::string_view fallback;

  std::string_view read() const {
    const char* value = std::getenv(variable);
    return value != nullptr && *value != '\0' ? value : fallback;
  }
  bool is_on() const { return read() != "0"; }
};

// Where traces go.
inline constexpr Setting kDirectorySetting{"WHYHANG_DIR", "whyhang-traces"};
// Marks the processes of one `whyhang run` or `whyhang check`, so that older traces in the folder are left alone.
inline constexpr Setting kInvocationSetting{"WHYHANG_INVOCATION", ""};
// How many of the latest calls a trace keeps.
inline constexpr Setting kHistorySetting{"WHYHANG_HISTORY", "32768"};
// Parts of paths, between colons, whose Python frames are not the user's own.
inline constexpr Setting kFrameworkPathsSetting{"WHYHANG_FRAMEWORK_PATHS", ""};
// `auto` (stream writes, else events), `events` or `off`: how the device's progress through NCCL calls is followed.
inline constexpr Setting kProgressSetting{"WHYHANG_PROGRESS", "auto"};
// `1` records kernel launches through CUPTI.
inline constexpr Setting kKernelsSetting{"WHYHANG_KERNELS", "0"};
// `1` implies WHYHANG_KERNELS, since the launches decide which threads reach a barrier.
inline constexpr Setting kBarriersSetting{"WHYHANG_BARRIERS", "0"};
// NVIDIA's own: a library that its driver calls as it starts. Ours thus sees kernels where CUDA is linked statically.
inline constexpr Setting kInjectionSetting{"CUDA_INJECTION64_PATH", ""};
// `always`, `never` or `auto`: keep the live trace on local storage and copy it into the folder.
inline constexpr Setting kSnapshotsSetting{"WHYHANG_SNAPSHOTS", "auto"};

// `1` lets a stalled rank be sent one signal, in whose handler its native stack is read.
inline constexpr Setting kNativeStacksSetting{"WHYHANG_NATIVE_STACKS", "0"};
// `0` keeps a job that runs under LD_PRELOAD alone from printing its verdict.
inline constexpr Setting kVerdictSetting{"WHYHANG_VERDICT", "1"};
// The --timeout of that verdict.
inline constexpr Setting kTimeoutSetting{"WHYHANG_TIMEOUT", "60"};
// `0` keeps stalled ranks from printing their state where the folder does not hold the whole job.
inline constexpr Setting kStateLinesSetting{"WHYHANG_STATE_LINES", "1"};
// Findings to accept, as for --allow, between spaces.
inline constexpr Setting kAllowSetting{"WHYHANG_ALLOW", ""};

inline bool records_kernels() { return kKernelsSetting.is_on() || kBarriersSetting.is_on(); }

}  // namespace whyhang::trace
