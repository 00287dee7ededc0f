// The probe of `whyhang doctor` without a Python: one all_reduce on one device, as far as the libraries allow.
#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <link.h>
#include <nccl.h>
#include <unistd.h>

#include <array>
#include <stdexcept>

#include "cli/options.h"

namespace whyhang::cli {
namespace {

void tell(std::string_view name, std::string_view value) {
  const std::string line = fmt::format("\n@{} {}\n", name, value);
  [[maybe_unused]] const ssize_t written = write(STDOUT_FILENO, line.data(), line.size());
}

template <typename Step>
bool attempt(const std::string& part, const Step& step) {
  tell("trying", part);
  try {
    step();
  } catch (const std::runtime_error& error) {
    tell(part + "_error", error.what());
    return false;
  }
  return true;
}

// Stays loaded to the end.
class Library {
 public:
  explicit Library(const char* soname) : handle_(dlopen(soname, RTLD_LAZY)) {
    if (handle_ == nullptr) throw std::runtime_error(dlerror());
  }

  std::string path() const {
    const link_map* map = nullptr;
    return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0 ? map->l_name : "";
  }

  template <typename Function, typename... Args>
  void call(const char* symbol, Args... arguments) const {
    auto* function = reinterpret_cast<Function*>(dlsym(handle_, symbol));
    if (function == nullptr) throw std::runtime_error(dlerror());
    if (const int error = function(arguments...))
      throw std::runtime_error(fmt::format("{} returned {}", symbol, error));
  }

 private:
  void* handle_;
};

constexpr const char* kDriver = "libcuda.so.1";
constexpr const char* kNccl = "libnccl.so.2";

void ask_driver() {
  int version = 0;
  Library(kDriver).call<decltype(cuDriverGetVersion)>("cuDriverGetVersion", &version);
  tell("driver", fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10));
}

void enter_device() {
  const Library driver(kDriver);
  CUdevice device = 0;
  CUcontext context = nullptr;
  std::array<char, 256> name{};
  driver.call<decltype(cuInit)>("cuInit", 0);
  driver.call<decltype(cuDeviceGet)>("cuDeviceGet", &device, 0);
  driver.call<decltype(cuDeviceGetName)>("cuDeviceGetName", name.data(), name.size() - 1, device);
  driver.call<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain", &context, device);
  driver.call<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent", context);
  tell("device", name.data());
}

void ask_nccl() {
  const Library nccl(kNccl);
  int version = 0;
  nccl.call<decltype(ncclGetVersion)>("ncclGetVersion", &version);
  const int major_unit = version < 10000 ? 1000 : 10000;  // it grew with 2.9
  tell("nccl", fmt::format("{}.{}.{}", version / major_unit, version % major_unit / 100, version % 100));
  tell("nccl_path", nccl.path());
}

void reduce_on_nccl() {
  const Library driver(kDriver);
  const Library nccl(kNccl);
  ncclComm_t communicator = nullptr;
  CUstream stream = nullptr;
  CUdeviceptr memory = 0;
  nccl.call<decltype(ncclCommInitAll)>("ncclCommInitAll", &communicator, 1, nullptr);
  driver.call<decltype(cuStreamCreate)>("cuStreamCreate", &stream, CU_STREAM_NON_BLOCKING);
  driver.call<decltype(cuMemAlloc)>("cuMemAlloc_v2", &memory, sizeof(float));
  void* buffer = reinterpret_cast<void*>(memory);
  nccl.call<decltype(ncclAllReduce)>("ncclAllReduce", buffer, buffer, 1, ncclFloat, ncclSum, communicator, stream);
  driver.call<decltype(cuStreamSynchronize)>("cuStreamSynchronize", stream);
  tell("nccl_ran", "yes");
  nccl.call<decltype(ncclCommDestroy)>("ncclCommDestroy", communicator);
}

}  // namespace

int doctor_probe(const std::filesystem::path& output) {
  const int descriptor = open(output.c_str(), O_WRONLY | O_APPEND);
  if (descriptor < 0) return kBadInput;
  dup2(descriptor, STDOUT_FILENO);
  dup2(descriptor, STDERR_FILENO);
  if (auto* start_recording = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "whyhang_start_recording"))) {
    tell("preloaded", "yes");
    start_recording();
  }
  const bool has_device = attempt("driver", ask_driver) && attempt("device", enter_device);
  for (const char* soname : {"libcupti.so.13", "libcupti.so.12", "libcupti.so"}) {
    if (attempt("cupti", [&] { tell("cupti_path", Library(soname).path()); })) break;
  }
  if (attempt("nccl", ask_nccl) && has_device) attempt("nccl", reduce_on_nccl);
  tell("finished", "yes");
  return kNothingFound;
}

}  // namespace whyhang::cli
