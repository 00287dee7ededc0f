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

template <typename Function>
bool resolve(Function*& function, void* library, const char* symbol) {
  function = reinterpret_cast<Function*>(system_dlsym()(library, symbol));
  return function != nullptr;
}

// The handle stays open, to keep the functions valid.
const Runtime* identify(const LoadedObject& object) {
  void* library = object.defines_versions ? dlopen(object.path.c_str(), RTLD_NOLOAD | RTLD_LAZY) : nullptr;
  const auto* release = std::ranges::find_if(kReleases, [&](const Release& known) {
    return library != nullptr && dlvsym(library, known.telltale, known.version) != nullptr;
  });
  Runtime found{};
  const bool is_known =
      release != kReleases.end() && resolve(found.ask_kernel, library, "urKernelGetInfo") &&
      resolve(found.ask_queue, library, "urQueueGetInfo") && resolve(found.ask_device, library, "urDeviceGetInfo") &&
      resolve(found.ask_event, library, "urEventGetInfo") &&
      resolve(found.ask_subgroups, library, "urKernelGetSubGroupInfo") &&
      resolve(found.retain_event, library, "urEventRetain") && resolve(found.release_event, library, "urEventRelease");
  if (is_known) resolve(found.ask_capture, library, "urQueueIsGraphCaptureEnabledExp");
  dlerror();
  if (!is_known) {
    give_up_on_sycl("the Unified Runtime in " + object.path + " is unknown; use that of oneAPI 2025.1 to 2026.1");
    return nullptr;
  }
  found.event_of_launch = release->event_of_launch;
  if (start_recording() != nullptr) record_kernel_features(true, "through the Unified Runtime");
  return new Runtime(found);
}

std::string ask_for_text(Runtime::Ask* ask, Handle handle, std::uint32_t property) {
  std::size_t bytes = 0;
  if (ask(handle, property, 0, nullptr, &bytes) != kSuccess) return {};
  std::string text(bytes, '\0');
  text.resize(ask(handle, property, bytes, text.data(), nullptr) == kSuccess ? std::strlen(text.c_str()) : 0);
  return text;
}

// Later releases have the Unified Runtime inside libsycl, where no call of it can be seen.
[[gnu::destructor]] void report_if_built_in() {
  if (!trace::records_kernels()) return;
  const std::vector<LoadedObject> objects = loaded_objects();
  const auto loader = [](const std::string& name) { return name.starts_with("libur_loader."); };
  for (const LoadedObject& object : objects) {
    if (!object.soname.starts_with("libsycl.") || std::ranges::any_of(object.needed, loader)) continue;
    say("SYCL kernels were not recorded: " + object.path + " does not use libur_loader; use oneAPI 2025.1 to 2026.1");
  }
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
