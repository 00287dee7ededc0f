// What shows of NCCL from outside while it creates a communicator, however it is linked.
#include <dlfcn.h>

#include <cstdlib>

extern "C" int create_communicator() {
  const bool has_nvml = dlsym(RTLD_DEFAULT, "nvmlDeviceGetNvLinkCapability") != nullptr;
  return has_nvml || std::getenv("NCCL_DEBUG_SUBSYS") != nullptr ? 1 : 0;
}
