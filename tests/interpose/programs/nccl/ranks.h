// Four processes that use NCCL together, whether that is the stand-in or NVIDIA's.
#pragma once

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <cstddef>
#include <functional>
#include <source_location>

inline constexpr int kRanks = 4;
inline constexpr int kOddRank = 2;

// The others go on after a rank has exited with this or been killed, so that they meet the consequences.
inline constexpr int kStatusOfOwnFailure = 3;

inline int rank;
inline float* data;  // sixteen on the device
inline cudaStream_t stream;

// Returns the status for main.
int run_ranks(const std::function<void()>& work);
// A barrier that NCCL knows nothing of.
void meet();
bool is_stand_in();

using Place = std::source_location;
void require(bool holds, Place place = Place::current());
void ok(ncclResult_t result, Place place = Place::current());

// Polls until it is no longer in progress.
ncclComm_t ready(ncclComm_t communicator);
ncclUniqueId id_of_rank_0(ncclUniqueId id);
ncclUniqueId new_id();
ncclConfig_t config_for(bool blocking);
ncclComm_t init_rank();
ncclComm_t init_config(bool blocking, int size = kRanks);
ncclResult_t reduce(ncclComm_t communicator, std::size_t count = 1, ncclRedOp_t reduction = ncclSum);
// Gives it a history that differs between communicators, so that mixing two of them up shows as a mismatch.
ncclComm_t used(ncclComm_t communicator, std::size_t count);
// In reverse order, so that a rank's place in the child is not its place in the parent.
ncclComm_t split(ncclComm_t parent, int color);
