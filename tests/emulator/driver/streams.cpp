// Streams and events. Their handles are those of the runtime.

#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <thread>

#include "core/completion.h"
#include "core/switches.h"
#include "driver/calls.h"

using namespace emulator;

namespace {

bool has_fault(std::string_view fault) {
  return switches::kDriverEvents.choice({"create", "record", "query", "record-waits", "query-blocks"}) == fault;
}

CUresult check_fault(std::string_view call) { return has_fault(call) ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS; }

// A real driver may crash on an event that a reset of its device has destroyed.
class Resets {
 public:
  void note(CUevent event, const Device& owner) {
    std::lock_guard lock(mutex_);
    at_creation_[event] = {&owner, owner.resets};
  }
  void forget(CUevent event) {
    std::lock_guard lock(mutex_);
    at_creation_.erase(event);
  }
  void require_none_since(CUevent event) {
    std::lock_guard lock(mutex_);
    const auto found = at_creation_.find(event);
    if (found == at_creation_.end() || found->second.first->resets == found->second.second) return;
    std::fprintf(stderr, "emulator: an event was used after a reset of its device\n");
    std::abort();
  }

 private:
  std::mutex mutex_;
  std::map<CUevent, std::pair<const Device*, uint64_t>> at_creation_;
};

Resets& resets() {
  static auto* const all = new Resets;
  return *all;
}

CUresult check_event(CUevent event) {
  resets().require_none_since(event);
  if (const CUresult error = check_context()) return error;
  return event ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

}  // namespace

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  if (const CUresult error = check_context()) return error;
  if (!stream || flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  *stream = handle_of(current_context()->create_stream(0, flags == CU_STREAM_NON_BLOCKING));
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream handle) {
  if (const CUresult error = check_context()) return error;
  if (is_default_handle(handle)) return CUDA_ERROR_INVALID_HANDLE;
  Stream& stream = stream_of(handle);
  device(stream.options().device).destroy_stream(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return with_stream(handle, [&](Stream& stream) {
    *context = context_of(device(stream.options().device));
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  return with_stream(handle, [&](Stream& stream) {
    *flags = stream.options().non_blocking ? CU_STREAM_NON_BLOCKING : CU_STREAM_DEFAULT;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamQuery(CUstream stream) {
  if (const CUresult error = check_context()) return error;
  return as_result(query(stream_of(stream)));
}

CUresult cuStreamSynchronize(CUstream stream) {
  if (const CUresult error = check_context()) return error;
  return as_result(synchronize(stream_of(stream)));
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  if (const CUresult error = check_event(event)) return error;
  return as_result(event_of(event).hold_back(stream_of(stream), flags == CU_EVENT_WAIT_EXTERNAL));
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  if (const CUresult error = check_context()) return error;
  if (const CUresult error = check_fault("create")) return error;
  *event = handle_of(*new Event(current_context()->index(), (flags & CU_EVENT_DISABLE_TIMING) == 0));
  resets().note(*event, *current_context());
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  if (const CUresult error = check_event(event)) return error;
  resets().forget(event);
  delete &event_of(event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  if (const CUresult error = check_event(event)) return error;
  if (const CUresult error = check_fault("record")) return error;
  if (has_fault("record-waits")) stream_of(stream).end().wait();
  return as_result(event_of(event).record(stream_of(stream)));
}

CUresult cuEventQuery(CUevent event) {
  if (!event) return CUDA_ERROR_INVALID_HANDLE;
  resets().require_none_since(event);
  while (has_fault("query-blocks")) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  if (const CUresult error = check_fault("query")) return error;
  return as_result(query(event_of(event)));
}

CUresult cuEventSynchronize(CUevent event) {
  if (const CUresult error = check_event(event)) return error;
  if (const CUresult error = check_fault("query")) return error;
  return as_result(synchronize(event_of(event)));
}
