#include "interpose/cuda/kernel_launches.h"

#include <cstring>
#include <utility>
#include <vector>

#include "interpose/core/fixed_map.h"
#include "interpose/core/fork_local.h"
#include "interpose/core/recorder.h"
#include "interpose/core/threads.h"
#include "interpose/cuda/kernel_code.h"
#include "interpose/cuda/lane.h"

namespace whyhang::interpose::cuda {
namespace {

constexpr std::size_t kLaunchesKept = 256;
constexpr std::uint32_t kMostStreams = 128;

struct Kernel {
  trace::Ref entry;
  std::uint32_t argument_count;
  std::array<std::uint8_t, trace::kMostKernelArguments> argument_bytes;
};

struct State {
  FixedMap<Kernel, 16384> kernels;
  FixedMap<trace::LaunchEntry*, 1024> launches;  // by lane
  std::uint32_t streams;
};
ForkLocal<State> state;

struct OpenLaunch {
  Lane* lane;
  std::uint32_t number;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local OpenLaunch open_launch{};

// The runtime may pass either kind of handle as the function. Drivers before 12.4 can tell of neither.
bool find_parameter_size(CUfunction function, std::size_t index, std::size_t& bytes) {
  std::size_t offset = 0;
  return driver()->function_parameter(function, index, &offset, &bytes) == CUDA_SUCCESS ||
         driver()->kernel_parameter(function, index, &offset, &bytes) == CUDA_SUCCESS;
}

// By name too, since the handle of an unloaded function is reused.
Kernel kernel_of(trace::Writer& writer, std::string_view name, CUfunction function) {
  const std::uint64_t key = trace::Hash().add_address(function).add(std::hash<std::string_view>{}(name)).value();
  if (const Kernel* known = state->kernels.find(key)) return *known;
  if (!state->kernels.set(key, {})) return {};
  Kernel kernel{writer.ref_of(&writer.add(trace::KernelEntry{intern(writer, name), intern(writer, code_of(name))}))};
  for (std::size_t bytes = 0; function != nullptr && kernel.argument_count < kernel.argument_bytes.size() &&
                              find_parameter_size(function, kernel.argument_count, bytes);) {
    kernel.argument_bytes[kernel.argument_count++] =
        bytes <= sizeof(std::uint64_t) ? static_cast<std::uint8_t>(bytes) : 0;
  }
  state->kernels.set(key, kernel);
  return kernel;
}

trace::LaunchEntry* launches_on(trace::Writer& writer, Lane& lane) {
  if (trace::LaunchEntry* const* known = state->launches.find(key_of(&lane))) return *known;
  trace::LaunchEntry* launches = nullptr;
  if (trace::fetch_add(state->streams, 1) < kMostStreams) {
    launches = writer.add_array<trace::LaunchEntry>(std::vector<trace::LaunchEntry>(kLaunchesKept)).data();
    trace::store(lane.entry().launches, writer.ref_of(launches));
  }
  state->launches.set(key_of(&lane), launches);
  return launches;
}

}  // namespace

void before_launch(trace::Writer& writer, std::string_view name, const KernelLaunch& launch, CUcontext context) {
  // NCCL's kernels are followed as calls, and they wait for peers through no fault of this device.
  const bool is_nccl =
      name.find("ncclDevKernel") != std::string_view::npos || name.find("ncclKernel") != std::string_view::npos;
  Lane* lane = is_nccl || capture_on(launch.stream) ? nullptr : Lane::find(writer, 0, launch.stream, context);
  trace::LaunchEntry* launches = lane == nullptr ? nullptr : launches_on(writer, *lane);
  if (launches == nullptr) return;
  const std::uint32_t number = trace::fetch_add(lane->launches, 1) + 1;
  open_launch = {lane, number};

  // When the host is far ahead, the oldest unfinished launch matters more than the newest.
  trace::LaunchEntry& entry = launches[number % kLaunchesKept];
  if (entry.number != 0 && !lane->has_passed(entry.number)) return;
  const Kernel kernel = kernel_of(writer, name, launch.function);
  trace::store(entry.number, 0);
  entry = {now_ns(),
           {},
           kernel.argument_bytes,
           launch.grid,
           launch.block,
           launch.shared_bytes,
           launch.arguments == nullptr ? 0 : kernel.argument_count,
           kernel.entry,
           find_caller(writer).python.site};
  for (std::size_t index = 0; index < entry.argument_count; ++index) {
    std::memcpy(&entry.arguments[index], launch.arguments[index], entry.argument_bytes[index]);
  }
  trace::store(entry.number, number);
}

void after_launch() {
  const OpenLaunch launch = std::exchange(open_launch, {});
  if (launch.lane != nullptr) launch.lane->mark(launch.number);
}

}  // namespace whyhang::interpose::cuda
