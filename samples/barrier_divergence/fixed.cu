// Sums a row in tiles. Every thread makes every trip, and one that is past the row's end loads a zero.
//
//   nvcc -ptx -lineinfo fixed.cu && whyhang barriers fixed.ptx --grid 1 --block 128 --arg 2=300

#include <cstdio>

constexpr int kThreads = 128;

__global__ void sum_row(float* total, const float* row, int length) {
  __shared__ float tile[kThreads];
  const int x = threadIdx.x;
  float sum = 0;
  for (int first = 0; first < length; first += kThreads) {
    tile[x] = first + x < length ? row[first + x] : 0;
    __syncthreads();
    if (x % 2 == 0) sum += tile[x] + tile[x + 1];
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
