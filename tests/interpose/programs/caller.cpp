// A framework's extension module. The additions keep calls from becoming jumps.
#include <dlfcn.h>

namespace {

// The copy that the name leads to, or zero if there is none and dlerror() says so.
int call_by_name(void* handle, const char* symbol) {
  auto* function = reinterpret_cast<int (*)(void*)>(dlsym(handle, symbol));
  const bool has_error = dlerror() != nullptr;
  if (has_error != (function == nullptr)) return -1;
  return has_error ? 0 : function(nullptr);
}

}  // namespace

extern "C" {
int ncclCommFinalize(void*);
int cudaDeviceSynchronize();

int call_nccl() { return 100 + ncclCommFinalize(nullptr); }
int jump_to_nccl() { return ncclCommFinalize(nullptr); }
int call_runtime() { return 100 + cudaDeviceSynchronize(); }
int call_default(const char* symbol) { return call_by_name(RTLD_DEFAULT, symbol); }
int call_next(const char* symbol) { return call_by_name(RTLD_NEXT, symbol); }
int own_function(void*) { return 7; }
}
