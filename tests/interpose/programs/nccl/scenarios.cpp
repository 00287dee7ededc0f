// nccl_scenarios SCENARIO [reduction|count]: four ranks use NCCL in one legal way and then reduce on the communicator
// that it gave them. With the second argument, rank 2 differs from the others there.
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <utility>

#include "ranks.h"

namespace {

constexpr int kNcclTooOld = 77;

std::string mismatch;

std::size_t last_count(int member) { return mismatch == "count" && member == kOddRank ? 2 : 1; }
ncclRedOp_t last_reduction(int member) { return mismatch == "reduction" && member == kOddRank ? ncclMax : ncclSum; }

ncclComm_t init_all() {
  if (rank != 0) return nullptr;
  unsetenv("RANK");
  std::array<ncclComm_t, kRanks> members{};
  std::array<cudaStream_t, kRanks> streams{};
  for (const std::size_t count : {2, 1}) {
    ok(ncclCommInitAll(members.data(), kRanks, nullptr));
    ok(ncclGroupStart());
    for (int member = 0; member < kRanks; ++member) {
      require(cudaSetDevice(member) == cudaSuccess && cudaStreamCreate(&streams[member]) == cudaSuccess);
      ok(ncclAllReduce(data + member * 2L, data + member * 2L, count == 1 ? last_count(member) : count, ncclFloat,
                       count == 1 ? last_reduction(member) : ncclSum, members[member], streams[member]));
    }
    ok(ncclGroupEnd());
    for (cudaStream_t each : streams) require(cudaStreamSynchronize(each) == cudaSuccess);
  }
  return nullptr;
}

ncclComm_t init_grouped() {
  const std::array ids{new_id(), new_id()};
  std::array<ncclComm_t, 2> worlds{};
  ok(ncclGroupStart());
  for (const int which : {rank % 2, 1 - rank % 2}) ok(ncclCommInitRank(&worlds[which], kRanks, ids[which], rank));
  ok(ncclGroupEnd());
  used(worlds[0], 2);
  return worlds[1];
}

ncclComm_t split_twice(bool blocking) {
  ncclComm_t world = used(init_config(blocking), 2);
  used(split(world, rank % 2), 3 + rank % 2);
  used(split(world, rank == 1 ? NCCL_SPLIT_NOCOLOR : 0), 5);
  return split(world, 0);
}

ncclComm_t split_grouped(bool blocking) {
  const std::array parents{init_config(blocking), init_config(blocking)};
  std::array<ncclComm_t, 2> children{};
  ok(ncclGroupStart());
  for (const int which : {0, 1}) ok(ncclCommSplit(parents[which], 0, rank, &children[which], nullptr));
  ok(ncclGroupEnd());
  for (ncclComm_t parent : parents) ready(parent);
  used(children[0], 2);
  return children[1];
}

// Without a single poll between the split and the child's first call.
ncclComm_t split_watching_the_handle() {
  static ncclComm_t child;
  ncclConfig_t config = config_for(true);
  ok(ncclCommSplit(init_config(false), 0, rank, &child, &config));
  while (std::atomic_ref(child).load() == nullptr) usleep(200);
  return child;
}

// The variable holds something else by the time that the creating thread polls.
ncclComm_t split_polled_by_another_thread() {
  ncclComm_t world = init_config(false);
  ncclComm_t variable = nullptr;
  ok(ncclCommSplit(world, 0, rank, &variable, nullptr));
  std::thread(ready, world).join();
  ncclComm_t child = std::exchange(variable, reinterpret_cast<ncclComm_t>(data));
  ready(world);
  return child;
}

ncclComm_t split_in_a_failed_group() {
  ncclComm_t world = init_rank();
  ncclComm_t variable = nullptr;
  ok(ncclGroupStart());
  ok(ncclCommSplit(world, 0, rank, &variable, nullptr));
  require(reduce(world, 1, ncclMaxRedOp) == ncclInvalidArgument && ncclGroupEnd() == ncclInvalidArgument);
  variable = world;
  ok(ncclGroupStart());
  ok(reduce(world, 2));
  ok(ncclGroupEnd());
  return split(world, 0);
}

// Rank 1 alone makes a mistake in a group, and then tries again.
ncclComm_t init_retried_by_one_rank() {
  ncclComm_t world = init_rank();
  const ncclUniqueId id = new_id();
  ncclComm_t created = nullptr;
  if (rank == 1) {
    ok(ncclGroupStart());
    ok(ncclCommInitRank(&created, kRanks, id, rank));
    require(reduce(world, 1, ncclMaxRedOp) == ncclInvalidArgument && ncclGroupEnd() == ncclInvalidArgument);
  }
  ok(ncclCommInitRank(&created, kRanks, id, rank));
  return created;
}

// The stand-in gives the next communicator the handle that was freed last, as NCCL's malloc may.
ncclComm_t reuse_handle(ncclResult_t (*end)(ncclComm_t)) {
  ncclComm_t first = used(init_rank(), 2);
  if (rank != 1) ok(end(first));
  ncclComm_t second = init_rank();
  if (is_stand_in()) require((second == first) == (rank != 1));
  return second;
}

ncclComm_t nested_groups() {
  ncclComm_t world = init_rank();
  for (int depth = 0; depth <= rank; ++depth) ok(ncclGroupStart());
  ok(reduce(world, 2));
  ok(ncclSend(data + 2, 1, ncclFloat, (rank + 1) % kRanks, world, stream));
  for (int depth = 0; depth < rank; ++depth) ok(ncclGroupEnd());
  ok(ncclRecv(data + 3, 1, ncclFloat, (rank + kRanks - 1) % kRanks, world, stream));
  ok(ncclGroupEnd());
  return world;
}

// ncclBcast calls ncclBroadcast.
ncclComm_t reentry() {
  ncclComm_t world = init_rank();
  ok(rank == 1 ? ncclBcast(data, 2, ncclFloat, 0, world, stream)
               : ncclBroadcast(data, data, 2, ncclFloat, 0, world, stream));
  return world;
}

ncclComm_t zero_counts() {
  ncclComm_t world = init_rank();
  for (int call = 0; call <= rank; ++call) ok(reduce(world, 0));
  return world;
}

ncclComm_t zero_count_on_one_rank() {
  ncclComm_t world = init_rank();
  ok(reduce(world, rank == kOddRank ? 0 : 2));
  return world;
}

ncclComm_t premultiplied_sum() {
  ncclComm_t world = init_rank();
  auto factor = static_cast<float>(rank);
  ncclRedOp_t reduction{};
  ok(ncclRedOpCreatePreMulSum(&reduction, &factor, ncclFloat, ncclScalarHostImmediate, world));
  ok(reduce(world, 2, reduction));
  ok(ncclRedOpDestroy(reduction, world));
  return world;
}

ncclComm_t fixed_id() {
  setenv("NCCL_COMM_ID", ("127.0.0.1:" + std::to_string(1024 + getppid() % 60000)).c_str(), 1);
  used(init_rank(), 2);
  return init_rank();
}

// One rank makes mistakes and corrects them.
ncclComm_t rejected_arguments() {
  const ncclUniqueId id = new_id();
  ncclConfig_t uninitialised{};
  ncclComm_t world = nullptr;
  ncclComm_t child = nullptr;
  if (rank == 1) require(ncclCommInitRankConfig(&world, kRanks, id, rank, &uninitialised) == ncclInvalidArgument);
  ok(ncclCommInitRank(&world, kRanks, id, rank));
  if (rank == 1) {
    require(ncclBcast(data, 1, ncclFloat, kRanks, world, stream) == ncclInvalidArgument);
    require(ncclSend(data, 1, ncclFloat, kRanks, world, stream) == ncclInvalidArgument);
    require(reduce(nullptr) == ncclInvalidArgument);
    require(ncclCommSplit(world, 0, 0, &child, &uninitialised) == ncclInvalidArgument);
  }
  return split(used(world, 2), 0);
}

// The split cannot end before the other ranks have joined it.
ncclComm_t rejected_destroy() {
  ncclComm_t world = init_config(false);
  ncclComm_t child = nullptr;
  if (rank == 1) {
    ok(ncclCommSplit(world, NCCL_SPLIT_NOCOLOR, 0, &child, nullptr));
    // NCCL leaves a group open on the thread whose destroy it refuses.
    std::thread([&] { require(ncclCommDestroy(world) == ncclInvalidArgument); }).join();
  }
  meet();
  if (rank != 1) split(world, NCCL_SPLIT_NOCOLOR);
  return ready(world);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 29, 2)
ncclComm_t init_scalable() {
  std::array ids{new_id(), new_id()};
  ncclComm_t world = nullptr;
  ok(ncclCommInitRankScalable(&world, kRanks, rank, ids.size(), ids.data(), nullptr));
  return world;
}

ncclComm_t simulated_group() {
  ncclComm_t world = init_rank();
  if (rank == 1) {
    ncclSimInfo_t information = NCCL_SIM_INFO_INITIALIZER;
    ok(ncclGroupStart());
    ok(reduce(world, 2));
    ok(reduce(world, 3));
    ok(ncclGroupSimulateEnd(&information));
  }
  return world;
}

ncclComm_t without(int excluded, ncclComm_t parent, int flags = NCCL_SHRINK_DEFAULT) {
  ncclComm_t child = nullptr;
  if (rank == excluded) return nullptr;
  ok(ncclCommShrink(parent, &excluded, 1, &child, nullptr, flags));
  ready(parent);
  return child;
}

ncclComm_t shrink(bool blocking) {
  ncclComm_t world = init_config(blocking);
  used(without(0, world), 2);
  used(split(world, 0), 3);
  used(without(0, world), 4);
  return without(0, world);
}

ncclComm_t grow(bool blocking) {
  ncclComm_t old = used(init_config(blocking, 2), 2);
  ncclUniqueId id{};
  if (rank == 0) ok(ncclCommGetUniqueId(old, &id));
  id = id_of_rank_0(id);
  ncclConfig_t config = config_for(blocking);
  ncclComm_t grown = nullptr;
  ok(ncclCommGrow(old, kRanks, rank == 1 ? nullptr : &id, old == nullptr ? rank : -1, &grown, &config));
  return ready(grown);
}

// The others give the communicator up and go on without rank 0.
ncclComm_t recover(bool revoking) {
  ncclComm_t world = used(init_rank(), 2);
  if (revoking) ok(ncclCommRevoke(world, NCCL_REVOKE_DEFAULT));
  ncclComm_t survivors = without(0, world, revoking ? NCCL_SHRINK_DEFAULT : NCCL_SHRINK_ABORT);
  meet();
  ok(ncclCommAbort(world));
  return survivors;
}
#endif

// More of them than there can be timelines.
ncclComm_t come_and_go() {
  for (int round = 0; round < 8400; ++round) {
    ncclComm_t communicator = init_rank();
    ok(reduce(communicator));
    require(cudaStreamSynchronize(stream) == cudaSuccess);
    ok(ncclCommDestroy(communicator));
  }
  return init_rank();
}

const std::map<std::string, ncclComm_t (*)()> kScenarios{
    {"come_and_go", come_and_go},
    {"init_rank", init_rank},
    {"init_config", [] { return init_config(true); }},
    {"init_nonblocking", [] { return init_config(false); }},
    {"init_grouped", init_grouped},
    {"init_all", init_all},
    {"split", [] { return split_twice(true); }},
    {"split_nonblocking", [] { return split_twice(false); }},
    {"split_grouped", [] { return split_grouped(true); }},
    {"split_grouped_nonblocking", [] { return split_grouped(false); }},
    {"split_watching_the_handle", split_watching_the_handle},
    {"split_polled_by_another_thread", split_polled_by_another_thread},
    {"split_in_a_failed_group", split_in_a_failed_group},
    {"init_retried_by_one_rank", init_retried_by_one_rank},
    {"reuse_after_destroy", [] { return reuse_handle(ncclCommDestroy); }},
    {"reuse_after_abort", [] { return reuse_handle(ncclCommAbort); }},
    {"nested_groups", nested_groups},
    {"reentry", reentry},
    {"zero_counts", zero_counts},
    {"zero_count_on_one_rank", zero_count_on_one_rank},
    {"premultiplied_sum", premultiplied_sum},
    {"fixed_id", fixed_id},
    {"rejected_arguments", rejected_arguments},
    {"rejected_destroy", rejected_destroy},
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 29, 2)
    {"init_scalable", init_scalable},
    {"simulated_group", simulated_group},
    {"shrink", [] { return shrink(true); }},
    {"shrink_nonblocking", [] { return shrink(false); }},
    {"shrink_aborting", [] { return recover(false); }},
    {"revoke", [] { return recover(true); }},
    {"grow", [] { return grow(true); }},
    {"grow_nonblocking", [] { return grow(false); }},
#endif
};

}  // namespace

int main(int argument_count, char** arguments) {
  require(argument_count > 1);
  const auto scenario = kScenarios.find(arguments[1]);
  if (scenario == kScenarios.end()) return NCCL_VERSION_CODE < NCCL_VERSION(2, 29, 2) ? kNcclTooOld : 2;
  mismatch = argument_count > 2 ? arguments[2] : "";
  return run_ranks([&] {
    ncclComm_t communicator = scenario->second();
    if (communicator == nullptr) return;
    ok(reduce(communicator, last_count(rank), last_reduction(rank)));
    ready(communicator);
    require(cudaStreamSynchronize(stream) == cudaSuccess);
    ok(ncclCommFinalize(communicator));
    ok(ncclCommDestroy(ready(communicator)));
  });
}
