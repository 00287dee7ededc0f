#include "interpose/loader/symbols.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "interpose/loader/loaded_objects.h"
#include "interpose/os/standard_error.h"

namespace whyhang::interpose {
namespace {

void* look_up(void* handle, const char* symbol, const std::string& version) {
  void* found = system_dlsym()(handle, symbol);
  if (found != nullptr && !version.empty()) {
    // The loader lets a definition without versions stand for any version, and dlvsym does not.
    const auto owner = object_at(found);
    if (owner && owner->defines_versions) found = dlvsym(handle, symbol, version.c_str());
  }
  if (found == nullptr) dlerror();
  return found;
}

void* open_loaded(const LoadedObject& object) {
  void* handle = object.path.empty() ? nullptr : dlopen(object.path.c_str(), RTLD_NOLOAD | RTLD_LAZY);
  if (handle == nullptr) dlerror();
  return handle;
}

// Searches the object and what it depends on.
void* look_under(const LoadedObject& object, const char* symbol, const std::string& version = {}) {
  void* handle = open_loaded(object);
  if (handle == nullptr) return nullptr;
  void* found = look_up(handle, symbol, version);
  dlclose(handle);
  return found == nullptr || is_a_hook(found) ? nullptr : found;
}

// For a definition that its user does not depend on by name. The handle stays open, to keep the address valid.
void* kept_loaded(void* address) {
  if (const auto owner = address == nullptr ? std::nullopt : object_at(address)) open_loaded(*owner);
  return address;
}

void* look_everywhere(const char* symbol, std::string_view library, const std::string& version) {
  std::vector<LoadedObject> objects = loaded_objects();
  std::ranges::stable_partition(objects,
                                [&](const auto& object) { return object.path.find(library) != std::string::npos; });
  for (const LoadedObject& object : objects) {
    if (void* found = look_under(object, symbol, version)) return kept_loaded(found);
  }
  return nullptr;
}

bool needs(const LoadedObject& user, const LoadedObject& object) {
  return std::ranges::any_of(user.needed, [&](const std::string& name) {
    return name == object.soname || name == object.path || object.path.ends_with("/" + name);
  });
}

// An object that dlopen loaded sees all that was loaded for any object that depends on it, the earliest first. One that
// came with the program sees the global scope alone.
std::vector<LoadedObject> local_scopes_of(const void* caller) {
  const std::vector<LoadedObject> objects = loaded_objects();
  std::vector<std::size_t> users;
  for (std::size_t index = 0; index < objects.size(); ++index) {
    if (objects[index].range.contains(caller)) users.push_back(index);
  }
  for (std::size_t next = 0; next < users.size(); ++next) {
    if (objects[users[next]].path.empty()) return {};
    for (std::size_t index = 0; index < objects.size(); ++index) {
      if (needs(objects[index], objects[users[next]]) && std::ranges::count(users, index) == 0) users.push_back(index);
    }
  }
  std::ranges::sort(users);
  std::vector<LoadedObject> scopes;
  scopes.reserve(users.size());
  for (const std::size_t index : users) scopes.push_back(objects[index]);
  return scopes;
}

// After a tail call, or a call through a pointer, the code that is returned to is not the code that named the symbol.
// The one that did is among those that import it, most likely one that the caller depends on.
void* find_for_importers(const void* caller, const char* symbol) {
  const auto calling = object_at(caller);
  void* const nearest = calling ? look_under(*calling, symbol) : nullptr;
  std::vector<void*> candidates;
  for (const LoadedObject& object : loaded_objects()) {
    const auto* start = reinterpret_cast<const void*>(object.range.begin);
    const auto version = imported_version(start, symbol);
    void* found = version ? find_in_scope_of(start, symbol, *version) : nullptr;
    if (found != nullptr && found == nearest) return found;
    if (found != nullptr && !object.range.contains(found)) candidates.push_back(found);
  }
  if (candidates.empty()) return nullptr;
  static std::atomic_flag said;
  const auto differs = [&](const void* other) { return other != candidates.front(); };
  if (std::ranges::any_of(candidates, differs) && !said.test_and_set()) {
    say(std::string("cannot tell which of several loaded copies a call of ") + symbol +
        " is meant for; it goes to the first, so load only one if the job misbehaves");
  }
  return candidates.front();
}

}  // namespace

// Sanitizers and allocators call dlsym before they are ready, so this calls nothing that they might have replaced.
Dlsym* system_dlsym() {
  static constinit std::atomic<Dlsym*> known = nullptr;
  if (Dlsym* function = known.load(std::memory_order_relaxed)) return function;
#if defined(__x86_64__)
  void* found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
#elif defined(__aarch64__)
  void* found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
#else
  void* found = reinterpret_cast<void*>(&dlsym);  // not wrapped on this processor
#endif
  known.store(reinterpret_cast<Dlsym*>(found), std::memory_order_relaxed);
  return reinterpret_cast<Dlsym*>(found);
}

bool is_a_hook(const void* address) {
  const auto owner = object_at(address);
  return owner && owner->soname.starts_with("libwhyhang.");
}

// RTLD_NEXT sees only the global scope, and Python loads PyTorch and NCCL outside it.
void* find_real_symbol(const char* symbol, std::string_view library) {
  void* found = look_up(RTLD_NEXT, symbol, {});
  return found != nullptr && !is_a_hook(found) ? kept_loaded(found) : look_everywhere(symbol, library, {});
}

void* find_in_scope_of(const void* caller, const char* symbol, const std::string& version) {
  if (void* global = look_up(RTLD_NEXT, symbol, version); global != nullptr) {
    if (!is_a_hook(global)) return kept_loaded(global);
    // A second copy of this library hides the rest of the global scope.
    const auto calling = object_at(caller);
    void* own = calling ? look_under(*calling, symbol, version) : nullptr;
    return own != nullptr ? own : look_everywhere(symbol, {}, version);
  }
  for (const LoadedObject& scope : local_scopes_of(caller)) {
    if (void* found = look_under(scope, symbol, version)) return found;
  }
  return nullptr;
}

void* find_callee(const void* caller, const char* symbol, std::string_view library) {
  const auto version = imported_version(caller, symbol);
  void* found = version ? find_in_scope_of(caller, symbol, *version) : find_for_importers(caller, symbol);
  return found != nullptr ? found : find_real_symbol(symbol, library);
}

// The neighbour may belong to another tool that wraps only some of the library.
void* find_beside(const void* neighbour, const char* symbol, std::string_view library) {
  const auto owner = object_at(neighbour);
  void* found = owner ? look_under(*owner, symbol) : nullptr;
  return found != nullptr ? found : find_real_symbol(symbol, library);
}

}  // namespace whyhang::interpose
