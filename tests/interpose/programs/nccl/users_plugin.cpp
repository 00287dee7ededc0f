// A profiler plugin of the job's own, at interface version VERSION. It wants the events of USERS_PLUGIN_MASK, aborts at
// a context or handle that it did not give out, and at the end prints how many events of each type it has got.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "interpose/nccl/profiler/interface.h"

using namespace whyhang::interpose::nccl::profiler;

namespace {

struct Seen {
  std::mutex mutex;
  std::set<void*> given;
  std::map<unsigned, int> starts;
  int* mask = nullptr;
  int open = 0;
  int states = 0;
};
Seen& seen = *new Seen;

void* give() { return *seen.given.insert(new char).first; }

void require_own(void* pointer) {
  if (!seen.given.contains(pointer)) std::abort();
}

ncclResult_t init(void** context, std::uint64_t, int* mask, const char*, int, int size, int, void*) {
  const std::scoped_lock lock(seen.mutex);
  *context = give();
  seen.mask = mask;
  *mask = static_cast<int>(std::strtol(std::getenv("USERS_PLUGIN_MASK"), nullptr, 0));
  return size == 4 && *mask != 0 ? ncclSuccess : ncclSystemError;
}

[[maybe_unused]] ncclResult_t init_of_version_3(void** context, int* mask) {
  return init(context, 0, mask, nullptr, 0, 4, 0, nullptr);
}

[[maybe_unused]] ncclResult_t init_of_version_4(void** context, int* mask, const char* name, std::uint64_t id,
                                                int hosts, int size, int rank, void* log) {
  return init(context, id, mask, name, hosts, size, rank, log);
}

ncclResult_t start_event(void* context, void** handle, Event* event) {
  const std::scoped_lock lock(seen.mutex);
  require_own(context);
  if (event->parent != nullptr) require_own(event->parent);
  ++seen.starts[VERSION <= 4 ? event->type & 0xffU : event->type];
  ++seen.open;
  if (std::getenv("USERS_PLUGIN_LATER_WANTS_LAUNCHES") != nullptr) {
    *seen.mask = static_cast<int>(static_cast<unsigned>(*seen.mask) | kKernelLaunch);
  }
  *handle = give();
  return ncclSuccess;
}

ncclResult_t stop_event(void* handle) {
  const std::scoped_lock lock(seen.mutex);
  require_own(handle);
  --seen.open;
  return ncclSuccess;
}

ncclResult_t record_state(void* handle, EventState, void*) {
  const std::scoped_lock lock(seen.mutex);
  require_own(handle);
  ++seen.states;
  return ncclSuccess;
}

ncclResult_t finalize(void* context) {
  const std::scoped_lock lock(seen.mutex);
  require_own(context);
  std::string line = "plugin of rank " + std::string(std::getenv("RANK")) + ": open " + std::to_string(seen.open) +
                     ", states " + (seen.states > 0 ? "yes" : "no");
  for (const auto& [type, count] : seen.starts) line += ", " + std::to_string(count) + " of " + std::to_string(type);
  std::fprintf(stderr, "%s\n", line.c_str());
  return ncclSuccess;
}

int succeed() { return 0; }

int count_one_device(int* count) {
  *count = 1;
  return 0;
}

}  // namespace

#define JOIN(first, second) first##second
#define SYMBOL(version) JOIN(ncclProfiler_v, version)
extern "C" {
// It also passes for a network plugin, which NCCL loads and then leaves aside for its sockets.
struct NetworkPlugin {
  const char* name = "users";
  int (*init)() = succeed;
  int (*devices)(int*) = count_one_device;
  void* unused[32]{};
} ncclNetPlugin_v10;  // NOLINT(readability-identifier-naming)

#if VERSION == 3
Plugin SYMBOL(VERSION){"users",      {reinterpret_cast<Init*>(reinterpret_cast<void (*)()>(init_of_version_3))},
                       start_event,  stop_event,
                       record_state, finalize};
#elif VERSION == 4
Plugin SYMBOL(VERSION){"users", {.init_of_version_4 = init_of_version_4}, start_event, stop_event, record_state,
                       finalize};
#else
Plugin SYMBOL(VERSION){"users", {init}, start_event, stop_event, record_state, finalize};
#endif
}
