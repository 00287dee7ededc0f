// Each thread's stack of current contexts, which the runtime and the driver share. A context is a device's primary one.

#pragma once

#include "core/device.h"

namespace emulator {

// What the runtime's first call does: it loads libcuda.so.1 with local scope and initialises it.
void initialize_driver();
bool driver_is_initialized();

// Null if the thread has none.
Device* current_context();
void push_context(Device& owner);
Device* pop_context();

// The runtime's view: a thread without a context gets that of the first device.
Device& current_device();
void set_current_device(int index);

class ScopedContext {
 public:
  explicit ScopedContext(Device& owner) { push_context(owner); }
  ~ScopedContext() { pop_context(); }
  ScopedContext(const ScopedContext&) = delete;
  ScopedContext& operator=(const ScopedContext&) = delete;
};

inline cudaStream_t handle_of(Stream& stream) { return reinterpret_cast<cudaStream_t>(&stream); }
// These mean a different stream in each context.
bool is_default_handle(cudaStream_t handle);
// What a null handle means to the entry points named _ptsz and _ptds.
inline cudaStream_t or_per_thread(cudaStream_t handle) { return handle ? handle : cudaStreamPerThread; }
Stream& stream_of(cudaStream_t handle, Device& owner = current_device());

}  // namespace emulator
