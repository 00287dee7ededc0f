
#include <array>
#include <mutex>
#include <optional>
#include <utility>

#include "interpose/lifecycle/lifecycle.h"
#include "interpose/nccl/profiler/calls.h"
#include "interpose/nccl/profiler/connections.h"
#include "interpose/nccl/profiler/handles.h"
#include "interpose/nccl/profiler/loading.h"
#include "interpose/os/fixed_map.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/growing_map.h"
#include "interpose/os/scoped.h"
#include "interpose/os/unnoticed.h"

namespace whyhang::interpose::nccl::profiler {
namespace {

constexpr unsigned kEventsOfConnections = kProxyOperation | kProxyStep;
constexpr unsigned kEventsOfCalls =
    kGroupCall | kCollectiveCall | kTransferCall | kKernelLaunch | kCollectiveTask | kTransferTask;

// NCCL also reports each event of which a wanted one may descend.
constexpr unsigned masks_that_bring(unsigned type) {
  constexpr unsigned kBelowTasks = kProxyOperation | kProxyStep | kNetworkPlugin | kKernelChannel | kKernelPhase;
  switch (type) {
    case kGroupCall: return ~kProxyControl;
    case kCollectiveCall: return type | kCollectiveTask | kBelowTasks | kCopyEngine;
    case kTransferCall: return type | kTransferTask | kBelowTasks;
    case kPlan: return type | kCollectiveTask | kTransferTask | kBelowTasks;
    case kCollectiveTask:
    case kTransferTask: return type | kBelowTasks;
    case kProxyOperation: return type | kProxyStep | kNetworkPlugin;
    case kProxyStep: return type | kNetworkPlugin;
    case kKernelLaunch: return type;
    default: return ~0U;  // we ask for no other
  }
}

// One copy of NCCL has one mask, which a plugin may change at any time. So the user's gets a mask of its own.
struct Masks {
  int* of_nccl;
  unsigned ours;
  int users = 0;
  int users_passed_on = 0;

  void pass_on() {
    trace::store(users_passed_on, trace::load(users));
    trace::store(*of_nccl, static_cast<int>(ours | static_cast<unsigned>(users_passed_on)));
  }
};

// Never freed, since a proxy that communicators share goes on naming the first of them.
struct Communicator {
  Masks* masks;
  Connections connections;
  std::optional<Calls> calls;
  std::optional<void*> users_context;  // none if there is no such plugin, or if it has refused
};

// Of a proxy's operation, or of one of its steps.
struct ProxyEvent {
  void* users_handle;
  Step step;
};

struct State {
  GrowingMap<Communicator*, 1024> by_context;
  FixedMap<Masks*, 16> masks;
};
ForkLocal<State> state;

// Under PXN a proxy reports with the context of another process's member. So a context is no address, but the
// communicator's identity with the rank in its last bits.
constexpr std::uint64_t kRankBits = (1U << 20U) - 1;

Communicator* communicator_of(void* context) {
  const auto key = reinterpret_cast<std::uint64_t>(context);
  Communicator* own = state->by_context.get(key);
  return own != nullptr ? own : state->by_context.get(key | kRankBits);
}

Masks& masks_of(int* of_nccl) {
  static SpinLock lock;
  const std::scoped_lock held(lock);
  Masks* masks = state->masks.get(key_of(of_nccl));
  if (masks == nullptr) {
    masks = new Masks{of_nccl, kEventsOfConnections | (is_out_of_sight(of_nccl) ? kEventsOfCalls : 0)};
    state->masks.set(key_of(of_nccl), masks);
  }
  return *masks;
}

Communicator& add_communicator(void*& context, std::uint64_t id, int* mask, const char* name, int size, int rank) {
  const Unnoticed unnoticed;
  Masks& masks = masks_of(mask);
  trace::Writer* writer = start_recording();
  const trace::Hash shared = trace::Hash().add(id).add(size);
  const std::uint64_t identity =
      trace::Hash(shared).add(count_occurrence(trace::Hash(shared).add(rank).value())).value();
  auto* added = new Communicator{&masks, Connections(identity, rank)};
  if (writer != nullptr && (masks.ours & kEventsOfCalls) != 0)
    added->calls.emplace(*writer, shared.value(), name,
                         trace::CommunicatorEntry{.identity = identity, .rank = rank, .size = size});
  const std::uint64_t key = (identity & ~kRankBits) | static_cast<std::uint64_t>(rank);
  state->by_context.set(key, added);
  state->by_context.set(key | kRankBits, added);
  context = reinterpret_cast<void*>(key);
  return *added;
}

void* users_handle_in(const Handle& handle) {
  return handle.kind == HandleKind::proxy_event ? static_cast<ProxyEvent*>(handle.address)->users_handle
                                                : handle.address;
}

Step* step_in(const Handle& handle) {
  return handle.kind == HandleKind::proxy_event ? &static_cast<ProxyEvent*>(handle.address)->step : nullptr;
}

Handle note_start(Communicator& communicator, unsigned type, const Event& event, const Handle& parent, void* users) {
  if (type == kProxyOperation || type == kProxyStep) {
    const Step* of_operation = step_in(parent);
    const Step step = type == kProxyOperation
                          ? communicator.connections.find(event, parent.kind == HandleKind::transfer_task)
                      : of_operation != nullptr ? *of_operation
                                                : Step{};
    return {HandleKind::proxy_event, new ProxyEvent{users, step}};
  }
  Handle handle{type == kTransferTask ? HandleKind::transfer_task : HandleKind::users, users};
  if (communicator.calls && recorder() != nullptr) communicator.calls->start(type, event, parent, handle);
  return handle;
}

// Some entry points are told of no context, so each version has its own, and its own plugin of the user's.
template <int kVersion>
struct EntryPoints {
  static inline const Plugin* users = nullptr;

  static ncclResult_t init(void** context, std::uint64_t id, int* mask, const char* name, int hosts, int size, int rank,
                           void* log) {
    Communicator& communicator = add_communicator(*context, id, mask, name, size, rank);
    if (users != nullptr) {
      void* users_context = nullptr;
      int* users_mask = &communicator.masks->users;
      const ncclResult_t result =
          kVersion == 4 ? users->init_of_version_4(&users_context, users_mask, name, id, hosts, size, rank, log)
                        : users->init(&users_context, id, users_mask, name, hosts, size, rank, log);
      if (result == ncclSuccess) communicator.users_context = users_context;
    }
    communicator.masks->pass_on();
    return ncclSuccess;
  }

  static ncclResult_t init_of_version_4(void** context, int* mask, const char* name, std::uint64_t id, int hosts,
                                        int size, int rank, void* log) {
    return init(context, id, mask, name, hosts, size, rank, log);
  }

  static ncclResult_t start_event(void* context, void** started, Event* event) {
    *started = nullptr;
    Communicator* communicator = communicator_of(context);
    if (communicator == nullptr) return ncclSuccess;
    Masks& masks = *communicator->masks;
    const int users_mask = trace::load(masks.users);
    if (users_mask != trace::load(masks.users_passed_on)) masks.pass_on();
    const auto type = static_cast<unsigned>(kVersion == 4 ? static_cast<std::uint8_t>(event->type) : event->type);
    const Handle parent = Handle::unpack(event->parent);
    void* users_handle = nullptr;
    if (communicator->users_context && (static_cast<unsigned>(users_mask) & masks_that_bring(type)) != 0) {
      // In place, since the size of an event depends on the version.
      const ScopedValue users_parent(event->parent, users_handle_in(parent));
      users->start_event(*communicator->users_context, &users_handle, event);
    }
    const Handle handle = note_start(*communicator, type, *event, parent, users_handle);
    *started = handle.pack();
    if (Handle::unpack(*started).kind != handle.kind) [[unlikely]]
      stop_recording("the job's NCCL profiler plugin has handles that are no addresses");
    return ncclSuccess;
  }

  static ncclResult_t stop_event(void* packed) {
    const Handle handle = Handle::unpack(packed);
    Calls::stop(handle);
    void* users_handle = users_handle_in(handle);
    if (handle.kind == HandleKind::proxy_event) delete static_cast<ProxyEvent*>(handle.address);
    return users_handle == nullptr ? ncclSuccess : users->stop_event(users_handle);
  }

  static ncclResult_t record_state(void* packed, EventState reached, void* details) {
    const Handle handle = Handle::unpack(packed);
    if (Step* step = step_in(handle)) step->reach(reached);
    if (handle.kind == HandleKind::group_call && reached == EventState::group_ends) Calls::end_group();
    void* users_handle = users_handle_in(handle);
    return users_handle == nullptr ? ncclSuccess : users->record_state(users_handle, reached, details);
  }

  static ncclResult_t finalize(void* context) {
    Communicator* communicator = communicator_of(context);
    if (communicator == nullptr) return ncclSuccess;
    communicator->connections.retire();
    if (communicator->calls) communicator->calls->retire();
    void* users_context = std::exchange(communicator->users_context, std::nullopt).value_or(nullptr);
    return users_context == nullptr ? ncclSuccess : users->finalize(users_context);
  }

  static Plugin* in_front_of(const Plugin* next) {
    static Plugin plugin{"whyhang", {init}, start_event, stop_event, record_state, finalize};
    if (kVersion == 4) plugin.init_of_version_4 = init_of_version_4;
    users = next;
    return &plugin;
  }
};

}  // namespace

Plugin* plugin_in_front_of(const Plugin* users, int version) {
  constexpr std::array kVersions{EntryPoints<4>::in_front_of, EntryPoints<5>::in_front_of, EntryPoints<6>::in_front_of,
                                 EntryPoints<7>::in_front_of};
  static_assert(kVersions.size() == kNewestVersion - kOldestVersion + 1);
  return kVersions.at(version - kOldestVersion)(users);
}

}  // namespace whyhang::interpose::nccl::profiler
