// Sums a row in tiles. When the row's length is no multiple of the block's size, some threads make one more trip than
// the others, and wait at a barrier that those never reach.
//
//   nvcc -ptx -lineinfo broken.cu && whyhang barriers broken.ptx --grid 1 --block 128 --arg 2=300

#include <cstdio>

constexpr int kThreads = 128;

__global__ void sum_row(float* total, const float* row, int length) {
  __shared__ float tile[kThreads];
  const int x = threadIdx.x;
  float sum = 0;
  for (int i = x; i < length; i += kThreads) {
    tile[x] = row[i];
    __syncthreads();
    if (x % 2 == 0) sum += tile[x] + (i + 1 < length ? tile[x + 1] : 0);
    __syncthreads();
  }
  tile[x] = sum;
  __syncthreads();
  if (x == 0) {
    for (int other = 1; other < kThreads; ++other) sum += tile[other];
    *total = sum;
  }
}

int main() {
  constexpr int kLength = 300;
  float* memory = nullptr;
  if (cudaMallocManaged(&memory, (kLength + 1) * sizeof(float)) != cudaSuccess) {
    std::fputs("this needs an NVIDIA GPU\n", stderr);
    return 1;
  }
  for (int i = 0; i <= kLength; ++i) memory[i] = 1;
  sum_row<<<1, kThreads>>>(memory, memory + 1, kLength);
  cudaDeviceSynchronize();
  std::printf("sum %g, expected %d\n", memory[0], kLength);
}
