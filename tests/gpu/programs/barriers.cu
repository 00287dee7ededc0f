// barriers KERNEL: one launch for each row of the table of severities in docs/barriers.md.
#include <cooperative_groups.h>

#include <map>
#include <string>

constexpr int kThreads = 128;
constexpr unsigned kAllLanes = ~0U;

__global__ void threads_leave(int* data, int count) {
  if (threadIdx.x >= count) return;
  const int next = data[threadIdx.x + 1];
  __syncthreads();
  data[threadIdx.x] = next;
}

// The threads below `count` make a trip more than the others, which go on to the last barrier.
__global__ void threads_part(int* data, int count) {
  __shared__ int tile[kThreads];
  int sum = 0;
  for (int i = threadIdx.x; i < kThreads + count; i += kThreads) {
    tile[threadIdx.x] = data[i];
    __syncthreads();
    sum += tile[threadIdx.x ^ 1];
    __syncthreads();
  }
  tile[threadIdx.x] = sum;
  __syncthreads();
  data[threadIdx.x] = tile[kThreads - 1 - threadIdx.x];
}

__global__ void lanes_skip_a_shuffle(int* data, int count) {
  int value = data[threadIdx.x];
  if (threadIdx.x < count) value += __shfl_xor_sync(kAllLanes, value, 1);
  __syncthreads();
  data[threadIdx.x] = value;
}

__global__ void lanes_leave_before_a_shuffle(int* data, int count) {
  if (threadIdx.x >= count) return;
  data[threadIdx.x] += __shfl_xor_sync(kAllLanes, data[threadIdx.x], 1);
}

__global__ void too_few_arrive(int* data, int count) {
  if (threadIdx.x < count) asm volatile("bar.sync 1, 96;");
  __syncthreads();
  data[threadIdx.x] = 1;
}

__global__ void too_few_are_left(int* data, int count) {
  if (threadIdx.x >= count) return;
  asm volatile("bar.sync 1, 96;");
  data[threadIdx.x] = 1;
}

__global__ void a_block_skips_the_grid(int* data, int count) {
  if (blockIdx.x < count) cooperative_groups::this_grid().sync();
  data[threadIdx.x] = 1;
}

struct Launch {
  void (*kernel)(int*, int);
  int count;
  int blocks = 1;
};

int main(int, char** arguments) {
  const std::map<std::string, Launch> launches{
      {"threads_leave", {threads_leave, 96}},
      {"lanes_part", {threads_part, 44}},
      {"warps_part", {threads_part, 64}},
      {"nobody_parts", {threads_part, kThreads}},
      {"lanes_skip_a_shuffle", {lanes_skip_a_shuffle, 44}},
      {"lanes_leave_before_a_shuffle", {lanes_leave_before_a_shuffle, 44}},
      {"too_few_arrive", {too_few_arrive, 64}},
      {"too_few_are_left", {too_few_are_left, 64}},
      {"a_block_skips_the_grid", {a_block_skips_the_grid, 1, 2}},
  };
  Launch launch = launches.at(arguments[1]);
  int* data = nullptr;
  cudaMalloc(&data, 2 * kThreads * sizeof(int));
  void* parameters[] = {&data, &launch.count};
  if (launch.blocks > 1) {
    cudaLaunchCooperativeKernel(launch.kernel, launch.blocks, kThreads, parameters);
  } else {
    launch.kernel<<<1, kThreads>>>(data, launch.count);
  }
  return cudaDeviceSynchronize() != cudaSuccess || cudaGetLastError() != cudaSuccess;
}
