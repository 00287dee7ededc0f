#include "ranks.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

struct Shared {
  pthread_barrier_t barrier;
  ncclUniqueId id;
};
Shared* shared;

void become_rank() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // or the peers of one that fails would wait for ever
  setenv("RANK", std::to_string(rank).c_str(), 1);
  setenv("WORLD_SIZE", std::to_string(kRanks).c_str(), 1);
  int devices = 0;
  require(cudaGetDeviceCount(&devices) == cudaSuccess && devices > 0);
  // NCCL refuses two ranks on one GPU unless it takes them for different hosts.
  if (devices < kRanks) setenv("NCCL_HOSTID", ("rank-" + std::to_string(rank)).c_str(), 1);
  require(cudaSetDevice(rank % devices) == cudaSuccess && cudaStreamCreate(&stream) == cudaSuccess);
  require(cudaMalloc(reinterpret_cast<void**>(&data), 16 * sizeof(float)) == cudaSuccess);
}

}  // namespace

int run_ranks(const std::function<void()>& work) {
  unsetenv("LD_PRELOAD");  // a sanitizer's symbolizer cannot load a sanitized library
  shared =
      static_cast<Shared*>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  pthread_barrierattr_t between_processes;
  pthread_barrierattr_init(&between_processes);
  pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared->barrier, &between_processes, kRanks);

  for (rank = 0; rank < kRanks; ++rank) {
    if (fork() != 0) continue;
    become_rank();
    work();
    meet();
    return 0;
  }
  bool has_one_failed = false;
  for (int status = 0; wait(&status) > 0; has_one_failed = has_one_failed || status != 0) {
    // The others get a moment to end by themselves.
    if (status != 0 && status != W_EXITCODE(0, SIGKILL) && status != W_EXITCODE(kStatusOfOwnFailure, 0)) alarm(1);
  }
  return has_one_failed ? 1 : 0;
}

void meet() { pthread_barrier_wait(&shared->barrier); }

bool is_stand_in() { return std::getenv("GPU_COUNT") == nullptr && std::getenv("NCCL_TOPO_FILE") == nullptr; }

void require(bool holds, Place place) {
  if (holds) return;
  std::fprintf(stderr, "rank %d failed at line %u\n", rank, place.line());
  std::_Exit(1);
}

void ok(ncclResult_t result, Place place) { require(result == ncclSuccess || result == ncclInProgress, place); }

ncclComm_t ready(ncclComm_t communicator) {
  for (ncclResult_t state = ncclInProgress; state == ncclInProgress; usleep(200)) {
    ok(ncclCommGetAsyncError(communicator, &state));
    ok(state);
  }
  return communicator;
}

ncclUniqueId id_of_rank_0(ncclUniqueId id) {
  if (rank == 0) shared->id = id;
  meet();
  id = shared->id;
  meet();
  return id;
}

ncclUniqueId new_id() {
  ncclUniqueId id{};
  if (rank == 0) ok(ncclGetUniqueId(&id));
  return id_of_rank_0(id);
}

ncclConfig_t config_for(bool blocking) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocking ? 1 : 0;
  return config;
}

ncclComm_t init_rank() {
  ncclComm_t world = nullptr;
  ok(ncclCommInitRank(&world, kRanks, new_id(), rank));
  return world;
}

ncclComm_t init_config(bool blocking, int size) {
  ncclComm_t world = nullptr;
  ncclConfig_t config = config_for(blocking);
  const ncclUniqueId id = new_id();
  if (rank >= size) return nullptr;
  ok(ncclCommInitRankConfig(&world, size, id, rank, &config));
  return ready(world);
}

ncclResult_t reduce(ncclComm_t communicator, std::size_t count, ncclRedOp_t reduction) {
  return ncclAllReduce(data, data, count, ncclFloat, reduction, communicator, stream);
}

ncclComm_t used(ncclComm_t communicator, std::size_t count) {
  if (communicator == nullptr) return nullptr;
  ok(reduce(communicator, count));
  ready(communicator);
  require(cudaStreamSynchronize(stream) == cudaSuccess);
  return communicator;
}

ncclComm_t split(ncclComm_t parent, int color) {
  ncclComm_t child = nullptr;
  ok(ncclCommSplit(parent, color, -rank, &child, nullptr));
  ready(parent);
  return child;
}
