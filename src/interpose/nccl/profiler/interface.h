// NCCL's interface for profiler plugins, as far as it is read here. NVIDIA's packages do not ship its header.
#pragma once

#include <nccl.h>

#include <cstddef>
#include <cstdint>

namespace whyhang::interpose::nccl::profiler {

inline constexpr int kOldestVersion = 4;           // NCCL 2.27, the first to tell of ranks and of each step's progress
inline constexpr int kOldestVersionWithCalls = 5;  // NCCL 2.28
inline constexpr int kNewestVersion = 7;

// The type of an event, and a bit of the mask with which a plugin asks for it.
enum EventType : unsigned {
  kPlan = 1U << 0U,  // the tasks of one kernel, which NCCL calls a group
  kCollectiveTask = 1U << 1U,
  kTransferTask = 1U << 2U,
  kProxyOperation = 1U << 3U,
  kProxyStep = 1U << 4U,
  kProxyControl = 1U << 5U,
  kKernelChannel = 1U << 6U,
  kNetworkPlugin = 1U << 7U,
  kGroupCall = 1U << 8U,
  kCollectiveCall = 1U << 9U,
  kTransferCall = 1U << 10U,
  kKernelLaunch = 1U << 11U,
  kCopyEngine = 7U << 12U,
  kKernelPhase = 1U << 15U,
};

enum class EventState : int {
  receive_posted = 10,
  received = 11,
  ready_to_send = 20,
  group_ends = 24,
};

// Later versions only append to these members.
struct Event {
  std::uint64_t type;  // in version 4 only its first byte is set
  void* parent;
  int rank;
  union {
    struct {
      bool is_captured;
      int depth;  // one for a call outside any group
    } group_call;
    struct {
      const char* function;
      std::size_t count;
      const char* type;
      int root;
      cudaStream_t stream;
      bool is_captured;
    } collective_call;
    struct {
      const char* function;
      std::size_t count;
      const char* type;
      cudaStream_t stream;
      bool is_captured;
    } transfer_call;
    struct {
      cudaStream_t stream;
    } kernel_launch;
    struct {
      std::uint64_t number;
      const char* function;
      const void* input;
      void* output;
      std::size_t count;
      int root;
      const char* type;
    } collective_task;
    struct {
      const char* function;
      void* buffer;
      const char* type;
      std::size_t count;
      int peer;
    } transfer_task;
    struct {
      int pid;  // of the rank that asked, which under PXN is not the one whose proxy does the work
      std::uint8_t channel;
      int peer;
      int steps;
      int step_bytes;
      int is_send;
    } proxy_operation;
  };
};

using Init = ncclResult_t(void** context, std::uint64_t id, int* mask, const char* name, int hosts, int size, int rank,
                          void* log);
using InitOfVersion4 = ncclResult_t(void** context, int* mask, const char* name, std::uint64_t id, int hosts, int size,
                                    int rank, void* log);

// What the symbol ncclProfiler_vN holds.
struct Plugin {
  const char* name;
  union {
    Init* init;
    InitOfVersion4* init_of_version_4;
  };
  ncclResult_t (*start_event)(void* context, void** handle, Event* event);
  ncclResult_t (*stop_event)(void* handle);
  ncclResult_t (*record_state)(void* handle, EventState state, void* details);
  ncclResult_t (*finalize)(void* context);
};

}  // namespace whyhang::interpose::nccl::profiler
