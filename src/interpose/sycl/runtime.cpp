#include "interpose/sycl/runtime.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "interpose/kernels/launch.h"
#include "interpose/lifecycle/lifecycle.h"
#include "interpose/loader/loaded_objects.h"
#include "interpose/loader/symbols.h"
#include "interpose/os/fixed_map.h"
#include "interpose/os/fork_local.h"
#include "trace/settings.h"

namespace whyhang::interpose::sycl {
namespace {

struct Release {
  const char* version;
  const char* telltale;  // a function that no other release with that version has
  std::size_t event_of_launch;
};

constexpr std::array kReleases{
    Release{"LIBUR_LOADER_0.11", "urEnqueueKernelLaunchCustomExp", 8},                       // oneAPI 2025.1
    Release{"LIBUR_LOADER_0.12", "urEnqueueKernelLaunchCustomExp", 8},                       // 2025.2
    Release{"LIBUR_LOADER_0.12", "urPrintKernelLaunchProperty", 10},                         // 2025.3
    Release{"LIBUR_LOADER_0.12", "urPrintKernelLaunchExtProperties", kEventOfNewestLaunch},  // 2026.0 and 2026.1
};

// These are the same in all of those.
constexpr std::uint32_t kKernelName = 0;
constexpr std::uint32_t kQueueDevice = 1;
constexpr std::uint32_t kDeviceType = 0;
constexpr std::uint32_t kProcessor = 4;
constexpr std::uint32_t kDeviceName = 66;
constexpr std::uint32_t kLargestSubgroup = 0;
constexpr std::uint32_t kEventStatus = 3;
constexpr std::uint32_t kEventComplete = 0;
constexpr std::uint32_t kEventError = 4;

ForkLocal<FixedMap<const Runtime*, 256>> runtimes;  // by function and by library

void give_up_on_sycl(const std::string& reason) {
  if (start_recording() == nullptr) return;
  record_kernel_features(false, reason);
  say("not recording SYCL kernels: " + reason + "; the job goes on");
}

// Null, and it says so, without `find` or if a function is missing.
const Runtime* resolve_runtime(const LoadedObject& object, const Runtime::Find& find, std::size_t event_of_launch) {
  Runtime found{.event_of_launch = event_of_launch};
  const auto resolve = [&]<typename Function>(Function*& function, std::string_view symbol) {
    function = reinterpret_cast<Function*>(find(symbol));
    return function != nullptr;
  };
  const bool is_known = find && resolve(found.ask_kernel, "urKernelGetInfo") &&
                        resolve(found.ask_queue, "urQueueGetInfo") && resolve(found.ask_device, "urDeviceGetInfo") &&
                        resolve(found.ask_event, "urEventGetInfo") &&
                        resolve(found.ask_subgroups, "urKernelGetSubGroupInfo") &&
                        resolve(found.retain_event, "urEventRetain") && resolve(found.release_event, "urEventRelease");
  if (!is_known) {
    give_up_on_sycl("the Unified Runtime in " + object.path + " is unknown; use that of oneAPI 2025.1 to 2026.2");
    return nullptr;
  }
  resolve(found.ask_capture, "urQueueIsGraphCaptureEnabledExp");
  if (start_recording() != nullptr) record_kernel_features(true, "through the Unified Runtime");
  return new Runtime(found);
}

// The handle stays open, to keep the functions valid.
const Runtime* identify(const LoadedObject& object) {
  void* library = object.defines_versions ? dlopen(object.path.c_str(), RTLD_NOLOAD | RTLD_LAZY) : nullptr;
  const auto* release = std::ranges::find_if(kReleases, [&](const Release& known) {
    return library != nullptr && dlvsym(library, known.telltale, known.version) != nullptr;
  });
  const auto find = [&](std::string_view symbol) { return system_dlsym()(library, std::string(symbol).c_str()); };
  const Runtime* runtime = release == kReleases.end() ? resolve_runtime(object, nullptr, 0)
                                                      : resolve_runtime(object, find, release->event_of_launch);
  dlerror();
  return runtime;
}

std::string ask_for_text(Runtime::Ask* ask, Handle handle, std::uint32_t property) {
  std::size_t bytes = 0;
  if (ask(handle, property, 0, nullptr, &bytes) != kSuccess) return {};
  std::string text(bytes, '\0');
  text.resize(ask(handle, property, bytes, text.data(), nullptr) == kSuccess ? std::strlen(text.c_str()) : 0);
  return text;
}

}  // namespace

const Runtime* Runtime::behind(const void* function) {
  static const bool is_wanted = trace::records_kernels();
  if (!is_wanted) return nullptr;
  if (runtimes->find(key_of(function)) == nullptr) [[unlikely]] {
    const LoadedObject object = object_at(function).value_or(LoadedObject{});
    const std::uint64_t library = trace::Hash().add(object.path).value();
    if (runtimes->find(library) == nullptr) runtimes->set(library, identify(object));
    runtimes->set(key_of(function), runtimes->get(library));
  }
  return runtimes->get(key_of(function));
}

bool Runtime::adopt_built_in(const LoadedObject& libsycl, const Find& find) {
  const Runtime* runtime = resolve_runtime(libsycl, find, kEventOfNewestLaunch);
  runtimes->set(trace::Hash().add(libsycl.path).value(), runtime);
  return runtime != nullptr;
}

std::string Runtime::name_of_kernel(Handle kernel) const { return ask_for_text(ask_kernel, kernel, kKernelName); }

std::string Runtime::name_of_device(Handle device) const {
  std::uint32_t type = 0;
  ask_device(device, kDeviceType, sizeof type, &type, nullptr);
  return ask_for_text(ask_device, device, kDeviceName).append(type == kProcessor ? " (CPU device)" : "");
}

Handle Runtime::device_of(Handle queue) const {
  Handle device = nullptr;
  ask_queue(queue, kQueueDevice, sizeof device, static_cast<void*>(&device), nullptr);
  return device;
}

std::uint32_t Runtime::subgroup_size(Handle kernel, Handle device) const {
  std::uint32_t size = 0;
  return ask_subgroups(kernel, device, kLargestSubgroup, sizeof size, &size, nullptr) == kSuccess ? size : 0;
}

bool Runtime::has_finished(Handle event) const {
  std::uint32_t status = 0;
  return ask_event(event, kEventStatus, sizeof status, &status, nullptr) != kSuccess || status == kEventComplete ||
         status == kEventError;
}

bool Runtime::is_capturing(Handle queue) const {
  bool capturing = false;
  return ask_capture != nullptr && ask_capture(queue, &capturing) == kSuccess && capturing;
}

}  // namespace whyhang::interpose::sycl
