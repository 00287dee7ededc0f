#include "interpose/nccl/host_barriers.h"

#include "interpose/calls/creation.h"
#include "interpose/nccl/communicators.h"
#include "interpose/nccl/grouped_creations.h"
#include "interpose/nccl/late_waits.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose::nccl {
namespace {

template <typename... Args>
ncclResult_t meet(const char* function, Real<ncclComm_t, Args...> real, ncclComm_t handle,
                  std::type_identity_t<Args>... arguments) {
  trace::Writer* writer = inside_nccl ? nullptr : recorder();
  const trace::CommunicatorEntry* communicator = writer == nullptr ? nullptr : communicator_of(*writer, handle);
  if (communicator == nullptr) return forward(real, handle, arguments...);
  ScopedCreation barrier(
      *writer,
      {.key = communicator->identity == 0 ? 0 : trace::Hash().add(function).add(communicator->identity).value(),
       .parent = writer->ref_of(communicator),
       .function = intern(*writer, function),
       .rank = communicator->rank,
       .size = communicator->size,
       .kind = trace::CreationKind::host_barrier});
  const ncclResult_t result = forward(real, handle, arguments...);
  if (was_refused(result)) barrier.conclude(trace::Progress::rejected);
  if (!accepted(result)) return result;
  barrier.conclude(trace::Progress::finished);
  undo_with_group(barrier.entry());
  expect_late_wait(*writer, {.subject = writer->ref_of(&barrier.entry()), .kind = trace::WaitKind::creation}, handle);
  return result;
}

}  // namespace

ncclResult_t register_window(Real<ncclComm_t, void*, std::size_t, void*, int> real, ncclComm_t handle, void* buffer,
                             std::size_t bytes, void* window, int flags) {
  const ncclResult_t result = meet("ncclCommWindowRegister", real, handle, buffer, bytes, window, flags);
  if (accepted(result)) note_unrecorded_waits(handle);
  return result;
}

ncclResult_t create_device_communicator(Real<ncclComm_t, const void*, void*> real, ncclComm_t handle,
                                        const void* requirements, void* created) {
  const ncclResult_t result = meet("ncclDevCommCreate", real, handle, requirements, created);
  if (accepted(result)) note_unrecorded_waits(handle);
  return result;
}

ncclResult_t suspend(Real<ncclComm_t, int> real, ncclComm_t handle, int flags) {
  constexpr unsigned kSuspendsMemory = 1;  // NCCL_SUSPEND_MEM; without it the call does nothing
  if ((static_cast<unsigned>(flags) & kSuspendsMemory) == 0) return forward(real, handle, flags);
  return meet("ncclCommSuspend", real, handle, flags);
}

ncclResult_t resume(Real<ncclComm_t> real, ncclComm_t handle) { return meet("ncclCommResume", real, handle); }

}  // namespace whyhang::interpose::nccl
