#include "interpose/core/hook.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "interpose/core/recorder.h"

namespace whyhang::interpose {
namespace {

std::vector<std::string> loaded_objects() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* list) {
        if (*object->dlpi_name != '\0') static_cast<std::vector<std::string>*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

// Another copy of this library counts too: two copies that forwarded to each other would never return.
bool is_a_hook(void* address) {
  Dl_info owner{};
  return dladdr(address, &owner) != 0 && std::string_view(owner.dli_fname).find("libwhyhang") != std::string::npos;
}

}  // namespace

// RTLD_NEXT sees only the global scope, and Python loads PyTorch and NCCL outside it.
void* find_real_symbol(const char* symbol, std::string_view library) {
  void* found = dlsym(RTLD_NEXT, symbol);
  if (found != nullptr && !is_a_hook(found)) return found;

  std::vector<std::string> paths = loaded_objects();
  std::ranges::stable_partition(paths, [&](const auto& path) { return path.find(library) != std::string::npos; });
  for (const std::string& path : paths) {
    void* handle = dlopen(path.c_str(), RTLD_NOLOAD | RTLD_LAZY);
    if (handle == nullptr) continue;
    found = dlsym(handle, symbol);
    if (found != nullptr && !is_a_hook(found)) return found;  // the handle stays open, to keep the address valid
    dlclose(handle);
  }
  dlerror();  // the job must not find our failure there
  return nullptr;
}

void record_missing_hooks(std::span<const HookRow> rows, std::string_view library) {
  std::map<std::string_view, bool> attached;
  for (const HookRow& row : rows) {
    if (row.feature.empty()) continue;
    bool& found = attached[row.feature];
    found = found || find_real_symbol(row.symbol, library) != nullptr;
  }
  for (const auto& [feature, found] : attached) {
    if (!found) record_notice("not seen in this version of " + std::string(library) + ": " + std::string(feature));
  }
}

}  // namespace whyhang::interpose
