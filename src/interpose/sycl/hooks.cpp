// SYCL's programs, kernels and launches.
#include <algorithm>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "interpose/calls/threads.h"
#include "interpose/kernels/binary.h"
#include "interpose/kernels/code_files.h"
#include "interpose/kernels/launch.h"
#include "interpose/loader/hook.h"
#include "interpose/os/fixed_map.h"
#include "interpose/os/fork_local.h"
#include "interpose/recorder/recorder.h"
#include "interpose/sycl/built_in_runtime.h"
#include "interpose/sycl/queues.h"
#include "interpose/sycl/runtime.h"

// clang-format off
#define WHYHANG_SYCL_HOOKS(X) \
  X("", 14, Call::enter<create_program>,         "urProgramCreateWithIL") \
  X("", 14, Call::enter<create_kernel>,          "urKernelCreate") \
  X("", 14, Call::enter<adopt_native_kernel>,    "urKernelCreateWithNativeHandle") \
  X("", 14, Call::enter<set_value>,              "urKernelSetArgValue") \
  X("", 14, Call::enter<launch>,                 "urEnqueueKernelLaunch") \
  X("", 14, Call::enter<launch_cooperatively>,   "urEnqueueCooperativeKernelLaunchExp") \
  X("", 14, Call::enter<launch_with_properties>, "urEnqueueKernelLaunchCustomExp") \
  X("", 14, Call::enter<launch_with_arguments>,  "urEnqueueKernelLaunchWithArgsExp") \
  X("", 14, Call::enter<wait_for_device>,        "urEventWait") \
  X("", 14, Call::enter<wait_for_device>,        "urQueueFinish") \
  X("", 14, Call::enter<release_queue>,          "urQueueRelease")

#define WHYHANG_QUEUE(parameters) \
  WHYHANG_DEFINE_HOOK("", 5, construct_queue, "_ZN4sycl3_V15queueC1E" parameters "RKNS0_13property_listE") \
  WHYHANG_DEFINE_HOOK("", 5, construct_queue, "_ZN4sycl3_V15queueC2E" parameters "RKNS0_13property_listE")
#define WHYHANG_ON_ERROR "RKSt8functionIFvNS0_14exception_listEEE"
#define WHYHANG_QUEUE_HOOKS \
  WHYHANG_QUEUE("RKNS0_6deviceE" WHYHANG_ON_ERROR) \
  WHYHANG_QUEUE("RKNS0_7contextERKNS0_6deviceE") \
  WHYHANG_QUEUE("RKNS0_7contextERKNS0_6deviceE" WHYHANG_ON_ERROR)
// clang-format on

namespace whyhang::interpose::sycl {
namespace {

// The runtime lets one thread at a time set a kernel's arguments and launch it with them.
struct Kernel {
  trace::Ref entry = 0;
  std::vector<std::string> values;
  std::optional<std::uint32_t> subgroup_size;
};

// An entry is taken over by the next kernel that gets the same handle.
ForkLocal<FixedMap<Kernel*, 16384>> kernels;

// ur_exp_kernel_arg_properties_t
struct PassedArgument {
  static constexpr std::uint32_t kValue = 0;
  std::uint32_t structure_type;
  const void* next;
  std::uint32_t type;
  std::uint32_t index;
  std::size_t bytes;
  const char* value;
  std::uint64_t rest_of_union;
};

// A program that is compiled ahead of time runs machine code, and may carry SPIR-V for other devices.
std::optional<CodeFile> read_program(std::string_view bytes, const CodeFile& in_place) {
  constexpr std::string_view kImages = "__CLANG_OFFLOAD_BUNDLE__sycl-";
  std::optional<CodeFile> code;
  for (const Section& section : sections_of(bytes)) {
    if (!section.name.starts_with(kImages)) continue;
    if (section.name.substr(kImages.size()) == "spir64")
      return bytes.size() > kLargestCopiedCode ? in_place : save_code(bytes, ".elf");
    code.emplace();
  }
  return code;
}

void note_kernel(const Runtime& runtime, Call& call, std::size_t parameter) {
  trace::Writer* writer = recorder();
  if (call.forward() != kSuccess || writer == nullptr) return;
  Handle handle = *call.get<Handle*>(parameter);
  const std::string name = runtime.name_of_kernel(handle);
  const CodeFile module = module_that_defines(name);
  constexpr std::array<std::string_view, 2> kRuntimes{"libsycl", "libur_"};
  const CodeFile readable = module.path.empty() && checks_barriers() ? code_of_caller(read_program, kRuntimes) : module;
  const Kernel kernel{record_kernel(*writer, name, module, readable)};
  if (Kernel* earlier = kernels->get(key_of(handle))) {
    *earlier = kernel;
  } else if (auto* first = new Kernel(kernel); !kernels->set(key_of(handle), first)) {
    delete first;
    record_notice("some SYCL kernels were not recorded: the job has created too many");
  }
}

// A launch without a local size is of a kernel that cannot name its group, so it has no barriers.
void read_shape(const Call& call, Launch& launch) {
  const auto dimensions = call.get<std::uint32_t>(2);
  const auto* offset = call.get<const std::size_t*>(3);
  const auto* global = call.get<const std::size_t*>(4);
  const auto* local = call.get<const std::size_t*>(5);
  if (global == nullptr || local == nullptr || dimensions > launch.grid.size()) return;
  launch.grid = launch.block = {1, 1, 1};
  for (std::size_t axis = 0; axis < dimensions; ++axis) {
    const std::size_t groups = local[axis] == 0 ? 0 : global[axis] / local[axis];
    const bool is_plain =
        (offset == nullptr || offset[axis] == 0) && groups <= std::numeric_limits<std::uint32_t>::max();
    if (!is_plain && checks_barriers())
      record_notice("SYCL launches with a global offset or over 2^32 groups were not checked for barriers");
    launch.grid[axis] = is_plain ? static_cast<std::uint32_t>(groups) : 0;
    launch.block[axis] = static_cast<std::uint32_t>(local[axis]);
  }
}

void record_launch(const Runtime& runtime, Call& call, std::size_t event_parameter,
                   std::span<const PassedArgument> passed = {}) {
  trace::Writer* writer = recorder();
  Queue* queue = writer == nullptr ? nullptr : Queue::find(*writer, runtime, call.get<Handle>(0));
  if (queue == nullptr) return;
  Launch launch{.time_ns = now_ns(),
                .site = find_caller(*writer, read_python_stack).python.site,
                .device = queue->device_name(),
                .stream = call.get<Word>(0)};
  launch.records_begun = static_cast<std::uint32_t>(trace::load(writer->header().records_begun));
  read_shape(call, launch);

  std::array<std::string_view, kMaxArgumentsSeen> values;
  trace::Ref alike = 0;
  if (Kernel* kernel = kernels->get(key_of(call.get<Handle>(1)))) {
    std::size_t count = std::ranges::copy(kernel->values, values.begin()).out - values.begin();
    for (const PassedArgument& argument : passed) {
      if (argument.type != PassedArgument::kValue || argument.index >= values.size() || argument.value == nullptr)
        continue;
      values[argument.index] = {argument.value, argument.bytes};
      count = std::max<std::size_t>(count, argument.index + 1);
    }
    if (!kernel->subgroup_size) kernel->subgroup_size = runtime.subgroup_size(call.get<Handle>(1), queue->device());
    launch.kernel = kernel->entry;
    launch.subgroup_size = *kernel->subgroup_size;
    launch.arguments = std::span(values).first(count);
    alike = record_if_distinct(*writer, launch);
  }
  queue->follow(launch, alike, call, event_parameter);
}

void create_program(const Runtime&, Call& call) {
  if (call.forward() != kSuccess || recorder() == nullptr) return;
  const std::string_view spirv(call.get<const char*>(1), call.get<std::size_t>(2));
  // The device's libraries define no kernel.
  if (const auto names = entry_points_of(spirv); !names.empty()) note_definitions(names, save_code(spirv, ".spv"));
}

void create_kernel(const Runtime& runtime, Call& call) { note_kernel(runtime, call, 2); }

void adopt_native_kernel(const Runtime& runtime, Call& call) { note_kernel(runtime, call, 4); }

// Other kinds of argument are addresses, which decide no barrier.
void set_value(const Runtime&, Call& call) {
  Kernel* kernel = kernels->get(key_of(call.get<Handle>(0)));
  const auto index = call.get<std::uint32_t>(1);
  const auto* value = call.get<const char*>(4);
  if (call.forward() != kSuccess || kernel == nullptr || index >= kMaxArgumentsSeen || value == nullptr) return;
  if (kernel->values.size() <= index) kernel->values.resize(index + 1);
  kernel->values[index].assign(value, call.get<std::size_t>(2));
}

void launch(const Runtime& runtime, Call& call) { record_launch(runtime, call, runtime.event_of_launch); }

void launch_cooperatively(const Runtime& runtime, Call& call) { record_launch(runtime, call, 8); }

void launch_with_properties(const Runtime& runtime, Call& call) { record_launch(runtime, call, 10); }

void launch_with_arguments(const Runtime& runtime, Call& call) {
  const auto* passed = call.get<const PassedArgument*>(7);
  if (runtime.event_of_launch != kEventOfNewestLaunch) {
    record_notice("SYCL launches through urEnqueueKernelLaunchWithArgsExp are not seen in this Unified Runtime");
    return;
  }
  record_launch(runtime, call, 11, {passed, passed == nullptr ? 0 : call.get<std::uint32_t>(6)});
}

// By then the runtime has filled its table of functions, and has launched nothing.
Word construct_queue(Word (*real)(Word, Word, Word, Word, Word), Word queue, Word first, Word second, Word third,
                     Word fourth) {
  const Word result = real(queue, first, second, third, fourth);
  if (trace::records_kernels()) hook_built_in_runtime(reinterpret_cast<void*>(real));
  return result;
}

constexpr std::string_view kLibrary = "libur_loader";

template <typename Result>
Result without_target(const char* symbol) {
  say(std::string("the job called ") + symbol + ", which none of its libraries has; it needs another SYCL runtime");
  return kUninitialized;
}

}  // namespace

WHYHANG_SYCL_HOOKS(WHYHANG_DEFINE_HOOK)
WHYHANG_QUEUE_HOOKS

}  // namespace whyhang::interpose::sycl
