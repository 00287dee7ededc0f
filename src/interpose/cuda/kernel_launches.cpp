#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "interpose/calls/threads.h"
#include "interpose/cuda/dependencies.h"
#include "interpose/cuda/kernels.h"
#include "interpose/cuda/timeline.h"
#include "interpose/kernels/launch.h"
#include "interpose/os/fixed_map.h"
#include "interpose/os/fork_local.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose::cuda {
namespace {

struct Parameter {
  std::size_t offset = 0;
  std::size_t bytes = 0;

  bool operator==(const Parameter&) const = default;
};

struct Kernel {
  trace::Ref entry = 0;
  trace::Ref device = 0;
  std::vector<Parameter> parameters;

  bool operator==(const Kernel&) const = default;
};

struct KnownKernel {
  const Kernel* kernel;   // never freed, since another thread may be launching it
  std::uint32_t unloads;  // when it was last described
};

struct LaunchState {
  FixedMap<KnownKernel, 16384> kernels;
  std::uint32_t unloads;
  FixedMap<RecentLaunches, 1024> launches;  // by timeline
};
ForkLocal<LaunchState> launch_state;

struct OpenLaunch {
  Timeline* timeline;
  std::uint32_t number;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local OpenLaunch open_launch{};

// The runtime may pass either kind of handle as the function. Drivers before 12.4 can tell of neither.
std::vector<Parameter> parameters_of(CUfunction function) {
  std::vector<Parameter> all;
  for (Parameter next; all.size() < kMaxArgumentsSeen; all.push_back(next)) {
    if (driver()->function_parameter(function, all.size(), &next.offset, &next.bytes) != CUDA_SUCCESS &&
        driver()->kernel_parameter(function, all.size(), &next.offset, &next.bytes) != CUDA_SUCCESS)
      break;
  }
  return all;
}

std::string architecture_of_current_device() {
  CUdevice device = 0;
  int major = 0;
  int minor = 0;
  const bool known =
      driver()->current_device(&device) == CUDA_SUCCESS &&
      driver()->device_attribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) == CUDA_SUCCESS &&
      driver()->device_attribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device) == CUDA_SUCCESS;
  return known ? "sm_" + std::to_string(major) + std::to_string(minor) : "";
}

Kernel describe_kernel(trace::Writer& writer, std::string_view name, CUfunction function) {
  const bool needs_ptx = function != nullptr && checks_barriers();
  Kernel kernel{
      record_kernel(writer, name, module_that_defines(name), needs_ptx ? ptx_of(function, name) : CodeFile{})};
  if (function != nullptr) kernel.parameters = parameters_of(function);
  if (needs_ptx) kernel.device = intern(writer, architecture_of_current_device());
  return kernel;
}

// The handle of an unloaded function is reused, even for a kernel of the same name. Null if there are too many.
const Kernel* kernel_of(trace::Writer& writer, std::string_view name, CUfunction function) {
  const std::uint64_t key = trace::Hash().add_address(function).add(std::hash<std::string_view>{}(name)).value();
  const std::uint32_t unloads = trace::load(launch_state->unloads);
  const KnownKernel known = launch_state->kernels.get(key);
  if (known.kernel != nullptr && known.unloads == unloads) return known.kernel;
  if (!launch_state->kernels.set(key, known)) {
    record_notice("some CUDA kernels were not recorded: the job has launched too many different ones");
    return nullptr;
  }
  Kernel now = describe_kernel(writer, name, function);
  const Kernel* kernel = known.kernel != nullptr && *known.kernel == now ? known.kernel : new Kernel(std::move(now));
  launch_state->kernels.set(key, {kernel, unloads});
  return kernel;
}

std::string_view buffer_in(void* const* extra) {
  const char* start = nullptr;
  const std::size_t* size = nullptr;
  for (; extra != nullptr && *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) start = static_cast<const char*>(extra[1]);
    if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) size = static_cast<const std::size_t*>(extra[1]);
  }
  return start != nullptr && size != nullptr ? std::string_view(start, *size) : std::string_view();
}

// Returns how many there are.
std::size_t find_arguments(const Kernel& kernel, const KernelLaunch& launch, std::span<std::string_view> values) {
  const std::string_view buffer = buffer_in(launch.extra);
  std::size_t count = 0;
  for (const auto& [offset, bytes] : kernel.parameters) {
    if (launch.arguments == nullptr && offset + bytes > buffer.size()) break;
    const auto* start = launch.arguments == nullptr ? &buffer[offset] : static_cast<char*>(launch.arguments[count]);
    values[count++] = {start, start == nullptr ? 0 : bytes};
  }
  return count;
}

void follow(trace::Writer& writer, const Launch& launch, trace::Ref alike, Timeline& timeline) {
  const std::uint64_t key = key_of(&timeline);
  if (launch_state->launches.find(key) == nullptr && !launch_state->launches.set(key, {})) return;
  RecentLaunches& recent = *launch_state->launches.find(key);
  if (!recent.open(writer, timeline.entry())) return;
  open_launch = {&timeline, trace::fetch_add(timeline.launches, 1) + 1};
  recent.keep(launch, open_launch.number, timeline.progress(), alike);
}

// NCCL's kernels are followed as calls, and they wait for peers through no fault of this device.
bool is_of_nccl(std::string_view name) {
  constexpr std::array kFamilies{"ncclKernel", "ncclDevKernel", "ncclSymDevKernel", "ncclSymkDevKernel"};
  return std::ranges::any_of(kFamilies,
                             [&](const char* family) { return name.find(family) != std::string_view::npos; });
}

}  // namespace

void before_launch(trace::Writer& writer, std::string_view name, const KernelLaunch& launch, CUcontext context) {
  if (is_of_nccl(name)) return;
  Launch seen{.time_ns = now_ns(),
              .site = find_caller(writer, read_python_stack).python.site,
              .stream = reinterpret_cast<std::uintptr_t>(launch.stream),
              .grid = launch.grid,
              .block = launch.block,
              .shared_bytes = launch.shared_bytes};
  std::array<std::string_view, kMaxArgumentsSeen> arguments;
  trace::Ref alike = 0;
  if (const Kernel* kernel = kernel_of(writer, name, launch.function)) {
    seen.kernel = kernel->entry;
    seen.device = kernel->device;
    seen.arguments = std::span(arguments).first(find_arguments(*kernel, launch, arguments));
    alike = record_if_distinct(writer, seen);
  }
  Timeline* timeline = capture_on(launch.stream) ? nullptr : Timeline::find(writer, 0, launch.stream, context);
  if (timeline == nullptr) return;
  seen.behind = behind_timeline(*timeline);
  const bool is_graph = launch.function == nullptr;  // which may hold calls of its own
  seen.is_behind_complete = !is_graph && is_complete(seen.behind);
  follow(writer, seen, alike, *timeline);
}

void note_unload() { trace::fetch_add(launch_state->unloads, 1); }

void after_launch() {
  const OpenLaunch launch = std::exchange(open_launch, {});
  if (launch.timeline != nullptr) launch.timeline->mark(launch.number);
}

}  // namespace whyhang::interpose::cuda
