// Prints what NCCL answers to calls at the edges of its API. The stand-in must print the same as NVIDIA's.
#include <cstdio>
#include <thread>

#include "ranks.h"

namespace {

void tell(const char* question, int answer) {
  if (rank == 0) std::printf("%s: %d\n", question, answer);
  std::fflush(stdout);
}
#define ASK(call) tell(#call, call)

int state_of(ncclComm_t communicator) {
  ncclResult_t state = ncclSuccess;
  ok(ncclCommGetAsyncError(communicator, &state));
  return state;
}

void ask_without_a_communicator() {
  ncclComm_t made = nullptr;
  ncclConfig_t uninitialised{};
  int number = 0;
  const ncclUniqueId id = new_id();
  ASK(ncclGroupEnd());
  ASK(ncclGetUniqueId(nullptr));
  ASK(ncclCommInitRank(&made, 0, id, 0));
  ASK(ncclCommInitRank(&made, kRanks, id, kRanks));
  ASK(ncclCommInitRankConfig(&made, kRanks, id, rank, &uninitialised));
  ASK(ncclCommInitAll(&made, -1, nullptr));
  ASK(ncclCommCount(nullptr, &number));
  ASK(ncclCommFinalize(nullptr));
  ASK(ncclCommDestroy(nullptr));
  ASK(ncclCommAbort(nullptr));
  ASK(reduce(nullptr));
}

void ask_of_a_blocking_one() {
  ncclComm_t world = init_rank();
  ASK(reduce(world, 0));
  ASK(reduce(world, 1, ncclMaxRedOp));
  ASK(ncclAllReduce(data, data, 1, ncclNumTypes, ncclSum, world, stream));
  ASK(ncclBroadcast(data, data, 1, ncclFloat, -1, world, stream));
  ASK(ncclSend(data, 1, ncclFloat, kRanks, world, stream));
  ASK(ncclSend(data, 1, ncclFloat, rank, world, stream));
  ASK(ncclRecv(data, 1, ncclFloat, rank, world, stream));
  ASK(ncclRedOpDestroy(ncclSum, world));
  ASK(ncclCommSplit(world, 0, 0, nullptr, nullptr));
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  ncclComm_t child = nullptr;
  ASK(ncclCommShrink(world, &rank, 0, &child, nullptr, NCCL_SHRINK_DEFAULT));
#endif
  ASK(state_of(world));
}

void ask_of_groups() {
  ncclComm_t world = init_rank();
  ASK(ncclGroupStart());
  ASK(reduce(world));
  ASK(reduce(world, 1, ncclMaxRedOp));
  ASK(reduce(world));
  ASK(ncclGroupEnd());
  ASK(reduce(world));
  ASK(cudaStreamSynchronize(stream));
  ASK(ncclCommFinalize(world));
  ASK(ncclCommFinalize(world));
  ASK(ncclCommDestroy(world));
}

void ask_after_a_revocation() {
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 7)
  ncclComm_t world = init_rank();
  ASK(ncclCommRevoke(world, 1));
  ASK(ncclCommRevoke(world, NCCL_REVOKE_DEFAULT));
  ASK(ncclCommRevoke(world, NCCL_REVOKE_DEFAULT));
  ASK(reduce(world));
  ASK(state_of(world));
  ASK(ncclCommFinalize(world));
  ASK(ncclCommDestroy(world));
#endif
}

// The other ranks come late, so that each call is sure to be in progress on rank 0.
void ask_of_a_nonblocking_one() {
  const ncclUniqueId id = new_id();
  ncclComm_t world = nullptr;
  ncclComm_t child = nullptr;
  ncclConfig_t config = config_for(false);
  int number = 0;
  if (rank != 0) meet();
  ASK(ncclCommInitRankConfig(&world, kRanks, id, rank, &config));
  ASK(world != nullptr);
  ASK(state_of(world));
  if (rank == 0) ASK(ncclCommCount(world, &number));
  if (rank == 0) meet();
  ready(world);
  if (rank != 0) meet();
  ASK(ncclCommSplit(world, 0, rank, &child, nullptr));
  ASK(child != nullptr);
  ASK(state_of(world));
  if (rank == 0) meet();
  ready(world);
  ASK(state_of(child));
  ok(reduce(world));
  ASK(cudaStreamSynchronize((ready(world), stream)));
  ASK(reduce(world, 0));
  ASK(reduce(ready(world), 1, ncclMaxRedOp));
  ASK(state_of(world));
  ASK(reduce(world));
  ASK(ncclCommAbort(world));
}

void ask_after_a_refused_destroy() {
  ncclComm_t world = init_config(false);
  ncclComm_t child = nullptr;
  if (rank != 0) meet();
  ok(ncclCommSplit(world, NCCL_SPLIT_NOCOLOR, 0, &child, nullptr));
  if (rank == 0) {
    std::thread([&] {
      ASK(ncclCommDestroy(world));
      ASK(ncclGroupEnd());
    }).join();
    meet();
  }
  ready(world);
}

}  // namespace

int main() {
  return run_ranks([] {
    for (const auto ask : {ask_without_a_communicator, ask_of_a_blocking_one, ask_of_groups, ask_after_a_revocation,
                           ask_of_a_nonblocking_one, ask_after_a_refused_destroy})
      ask();
  });
}
