// The life of NCCL communicators, and which of them in different processes are one and the same.
#pragma once

#include <cstddef>

#include "interpose/nccl/api.h"
#include "trace/entries.h"
#include "trace/writer.h"

namespace whyhang::interpose::nccl {

// PyTorch names a communicator "description:name" after its process group. The name may be null.
trace::Ref group_named(trace::Writer& writer, const char* name);

// Runs a query such as ncclCommCount in the copy of NCCL that the job is calling, which alone understands the handle.
// It is slow, and only for use inside a hook.
bool ask(const char* query, ncclComm_t handle, int& answer);

// Null for a null handle. One whose creation was not seen gets an entry with no identity.
trace::CommunicatorEntry* communicator_of(trace::Writer& writer, ncclComm_t handle);
// From here on the job's kernels may wait for the other members, and no call will show it.
void note_unrecorded_waits(ncclComm_t handle);
// A split or shrink inside a group has its handle by the time that the group has ended well.
void adopt_finished_children();
// ncclGroupEnd and ncclGroupSimulateEnd. The children of a group that fails or is only simulated never come.
ncclResult_t end_group_of_children(Real<> real);
ncclResult_t simulate_group_of_children(Real<void*> real, void* information);

ncclResult_t init_rank(Real<ncclComm_t*, int, ncclUniqueId, int> real, ncclComm_t* created, int size, ncclUniqueId id,
                       int rank);
ncclResult_t init_rank_config(Real<ncclComm_t*, int, ncclUniqueId, int, ncclConfig_t*> real, ncclComm_t* created,
                              int size, ncclUniqueId id, int rank, ncclConfig_t* config);
ncclResult_t init_rank_scalable(Real<ncclComm_t*, int, int, int, ncclUniqueId*, ncclConfig_t*> real,
                                ncclComm_t* created, int size, int rank, int id_count, ncclUniqueId* ids,
                                ncclConfig_t* config);
ncclResult_t init_all(Real<ncclComm_t*, int, const int*> real, ncclComm_t* created, int size, const int* devices);
ncclResult_t split(Real<ncclComm_t, int, int, ncclComm_t*, ncclConfig_t*> real, ncclComm_t parent, int color, int key,
                   ncclComm_t* created, ncclConfig_t* config);
ncclResult_t shrink(Real<ncclComm_t, int*, int, ncclComm_t*, ncclConfig_t*, int> real, ncclComm_t parent, int* excluded,
                    int excluded_count, ncclComm_t* created, ncclConfig_t* config, int flags);
ncclResult_t grow(Real<ncclComm_t, int, const ncclUniqueId*, int, ncclComm_t*, ncclConfig_t*> real, ncclComm_t parent,
                  int size, const ncclUniqueId* id, int rank, ncclComm_t* created, ncclConfig_t* config);
ncclResult_t finalize(Real<ncclComm_t> real, ncclComm_t handle);
ncclResult_t destroy(Real<ncclComm_t> real, ncclComm_t handle);
ncclResult_t abort(Real<ncclComm_t> real, ncclComm_t handle);
ncclResult_t revoke(Real<ncclComm_t, int> real, ncclComm_t handle, int flags);
ncclResult_t get_async_error(Real<ncclComm_t, ncclResult_t*> real, ncclComm_t handle, ncclResult_t* error);

// The calls in which NCCL makes the CPU wait for every member, outside the order of collectives.
ncclResult_t register_window(Real<ncclComm_t, void*, std::size_t, void*, int> real, ncclComm_t handle, void* buffer,
                             std::size_t bytes, void* window, int flags);
ncclResult_t create_device_communicator(Real<ncclComm_t, const void*, void*> real, ncclComm_t handle,
                                        const void* requirements, void* created);
ncclResult_t suspend(Real<ncclComm_t, int> real, ncclComm_t handle, int flags);
ncclResult_t resume(Real<ncclComm_t> real, ncclComm_t handle);

}  // namespace whyhang::interpose::nccl
