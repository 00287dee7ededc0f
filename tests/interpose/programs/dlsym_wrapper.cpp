// Another preloaded tool that wraps dlsym, as those that share out GPUs do.
#include <dlfcn.h>

#include <cstring>

namespace {
int answer() { return 42; }
}  // namespace

extern "C" void* dlsym(void* handle, const char* symbol) noexcept {
  if (std::strcmp(symbol, "made_up_by_the_wrapper") == 0) return reinterpret_cast<void*>(&answer);
  void* real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  if (real == nullptr) real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
  return reinterpret_cast<decltype(&dlsym)>(real)(handle, symbol);
}
