// Hangs: the last batch has fewer shards than there are devices, and only those with a shard reduce.
//
// c++ -std=c++20 broken.cpp -lnccl -lcudart
#include <cuda_runtime_api.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

constexpr int kDevices = 4;
constexpr std::size_t kElements = 1024;

template <typename Result>
void require(Result result) {
  if (result == Result{}) return;
  std::fprintf(stderr, "CUDA or NCCL failed with %d; this needs %d devices\n", static_cast<int>(result), kDevices);
  std::_Exit(1);
}

struct Replica {
  ncclComm_t communicator;
  cudaStream_t stream;
  void* gradients;
};

std::array<Replica, kDevices> make_replicas() {
  std::array<ncclComm_t, kDevices> communicators{};
  require(ncclCommInitAll(communicators.data(), kDevices, nullptr));
  std::array<Replica, kDevices> replicas{};
  for (int device = 0; device < kDevices; ++device) {
    Replica& replica = replicas[device];
    replica.communicator = communicators[device];
    require(cudaSetDevice(device));
    require(cudaStreamCreate(&replica.stream));
    require(cudaMalloc(&replica.gradients, kElements * sizeof(float)));
  }
  return replicas;
}

void reduce(const Replica& replica) {
  require(ncclAllReduce(replica.gradients, replica.gradients, kElements, ncclFloat, ncclSum, replica.communicator,
                        replica.stream));
}

void train_on(int device, const Replica& replica, bool has_shard) {
  require(cudaSetDevice(device));
  require(cudaMemsetAsync(replica.gradients, has_shard ? 1 : 0, kElements * sizeof(float), replica.stream));
  reduce(replica);
  require(cudaStreamSynchronize(replica.stream));
}

}  // namespace

int main() {
  const std::array<Replica, kDevices> replicas = make_replicas();
  for (const int batch : {8, 8, 3}) {
    const int shards = std::min(batch, kDevices);
    std::array<std::jthread, kDevices> threads;
    for (int device = 0; device < shards; ++device)
      threads[device] = std::jthread(train_on, device, replicas[device], true);
  }
  for (const Replica& replica : replicas) require(ncclCommDestroy(replica.communicator));
}
