#include "interpose/loader/redirection.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "interpose/loader/symbols.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/growing_map.h"
#include "interpose/os/scoped.h"
#include "interpose/os/spin_lock.h"
#include "interpose/os/unnoticed.h"

namespace whyhang::interpose {
namespace {

struct Redirected {
  SpinLock protection;             // never held while the loader's lock is asked for
  GrowingMap<bool, 4096> objects;  // that have been read
};
ForkLocal<Redirected> redirected;

// An allocator may call dlsym.
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_redirecting = false;

bool overwrite(const ImportSlot& slot, void* entry) {
  const auto page_bytes = static_cast<std::uintptr_t>(getpagesize());
  auto* page = reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(slot.place) & -page_bytes);
  const std::scoped_lock lock(redirected->protection);
  if (slot.is_protected && mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0) return false;
  trace::store(*slot.place, entry);
  if (slot.is_protected) mprotect(page, page_bytes, PROT_READ);
  return true;
}

}  // namespace

void Redirection::begin(const void* start, const void* inside) {
  if (has_begun()) return;
  wrapper_ = object_at(start).value_or(LoadedObject{}).range;
  library_ = object_at(inside).value_or(LoadedObject{}).range;
  has_begun_.store(true, std::memory_order_release);
  reach_new_objects();
}

void Redirection::reach_new_objects() {
  if (!has_begun() || is_redirecting || recorder() == nullptr) return;
  const std::uint64_t loads = count_of_loads();
  if (loads == loads_seen_) return;
  const Unnoticed unnoticed;
  const ScopedValue redirecting(is_redirecting, true);
  const std::uint64_t unloads = count_of_unloads();  // another object may have taken an address
  for (const LoadedObject& object : loaded_objects()) {
    const std::uint64_t key = trace::Hash().add_address(this).add(object.range.begin).add(unloads).value();
    if (redirected->objects.get(key)) continue;
    if (import_slots(reinterpret_cast<const void*>(object.range.begin), prefix_).empty()) {
      redirected->objects.set(key, true);
      continue;
    }
    // From a constructor, dlopen would run the constructors whose turn has not come. A later dlsym finishes the work.
    if (is_called_by_loader()) return;
    // This waits for a thread that is still relocating the object, and keeps it loaded.
    void* handle = dlopen(object.path.empty() ? nullptr : object.path.c_str(), RTLD_NOLOAD | RTLD_LAZY);
    if (handle == nullptr) {
      dlerror();
      continue;
    }
    redirect(object);
    dlclose(handle);
    redirected->objects.set(key, true);
  }
  loads_seen_ = loads;
}

void Redirection::redirect(const LoadedObject& importer) {
  const auto* start = reinterpret_cast<const void*>(importer.range.begin);
  if (owns(start) || is_ours(start)) return;
  for (const ImportSlot& slot : import_slots(start, prefix_)) {
    const char* symbol = meaning_(importer, slot.name);
    void* bound = trace::load(*slot.place);
    // Until its first use, a slot leads to its own object's call of the loader.
    void* definition = importer.range.contains(bound) ? find_in_scope_of(start, slot.name) : bound;
    void* entry = symbol != nullptr && owns(definition) ? entry_for(symbol, definition) : definition;
    if (entry != definition && !overwrite(slot, entry))
      stop_recording("the import table of " + importer.path + " cannot be changed");
  }
}

void* Redirection::entry_for(const char* symbol, void* definition) {
  const auto function = std::ranges::find(functions_, std::string_view(symbol), &RedirectedFunction::symbol);
  if (function == functions_.end() || definition == nullptr) return definition;
  const std::size_t index = function - functions_.begin();
  void* earlier = nullptr;
  const bool is_its_target = targets_[index].compare_exchange_strong(earlier, definition) || earlier == definition;
  return is_its_target ? entry_of_(index) : definition;
}

int Redirection::run(std::size_t index, const void* return_address,
                     const decltype(RedirectedCall::words)& words) const {
  void* target = targets_[index].load(std::memory_order_acquire);
  RedirectedCall call{functions_[index], reinterpret_cast<RedirectedCall::Real*>(target), return_address, words};
  if (trace::Writer* writer = has_begun() && owns(target) ? recorder() : nullptr) call.function.handle(*writer, call);
  return call.forward();
}

}  // namespace whyhang::interpose
