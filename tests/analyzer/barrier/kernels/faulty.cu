// Kernels with one fault each. A comment marks the line where threads part, and the one where some wait.
#include <cooperative_groups.h>

namespace cg = cooperative_groups;

#define KERNEL extern "C" __global__ void

KERNEL early_return(float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;  // parts
  out[i] = 1;
  __syncthreads();  // waits
  out[i ^ 1] += 1;
}

KERNEL empty_row(float* out, const int* lengths) {
  if (lengths[threadIdx.y] == 0) return;  // parts
  out[threadIdx.x] = 1;
  __syncthreads();  // waits
  out[threadIdx.x ^ 1] += 1;
}

KERNEL odd_lanes(float* out) {
  if (threadIdx.x % 2 == 1) {  // parts
    out[threadIdx.x] = 1;
    __syncthreads();  // waits
    out[threadIdx.x - 1] += 1;
  }
  __syncthreads();
  out[threadIdx.x] += 2;
}

KERNEL whole_warps(float* out) {
  if (threadIdx.y == 0) {  // parts
    out[threadIdx.x] = 1;
    __syncthreads();  // waits
    out[threadIdx.x ^ 1] += 1;
  }
  __syncthreads();
  out[threadIdx.x] += 2;
}

KERNEL uneven_loop(float* out, int n) {
#pragma unroll 1
  for (int i = threadIdx.x; i < n; i += blockDim.x) {  // parts
    out[i] = 1;
    __syncthreads();  // waits
  }
  out[threadIdx.x] += __syncthreads_count(out[0] > 0);
}

KERNEL reducing_barrier(int* out) {
  if (threadIdx.x < 5) {                               // parts
    out[threadIdx.x] = __syncthreads_or(out[64] > 0);  // waits
  }
  __syncthreads();
  out[threadIdx.x] += 2;
}

__device__ __noinline__ float block_sum(float* scratch, float value) {
  scratch[threadIdx.x] = value;
  __syncthreads();  // waits in through_call
  return scratch[0] + scratch[1];
}

struct Problem {
  float* data;
  short unused;
  int rows;
};

__device__ __noinline__ bool has_row(Problem problem, int row) { return row < problem.rows; }

KERNEL through_call(Problem problem) {
  __shared__ float scratch[128];
  if (has_row(problem, threadIdx.x)) {  // parts
    problem.data[threadIdx.x] = block_sum(scratch, problem.data[threadIdx.x]);
  }
  __syncthreads();
  problem.data[threadIdx.x] += scratch[2];
}

KERNEL through_shared_memory(float* out) {
  __shared__ int trips[128];
  trips[threadIdx.x] = threadIdx.x / 16;
  __syncthreads();
  int count = trips[blockDim.x - 1 - threadIdx.x];
#pragma unroll 1
  for (int i = 0; i < count; ++i) {  // parts
    out[i] += 1;
    __syncthreads();  // waits
  }
  __syncthreads();
  out[threadIdx.x] = 2;
}

KERNEL through_float(float* out, float fraction) {
  if (threadIdx.x < ceilf(fraction * blockDim.x)) {  // parts
    out[threadIdx.x] = 1;
    __syncthreads();  // waits
  }
  out[threadIdx.x + 1] += 1;
  __syncthreads();
}

KERNEL guarded_shuffle(float* out, int width) {
  float value = out[threadIdx.x];
  if (threadIdx.x < width) {                          // parts
    value += __shfl_down_sync(0xffffffff, value, 1);  // waits
  }
  __syncthreads();
  out[threadIdx.x] = value;
}

KERNEL guarded_tile(float* out) {
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  if (tile.thread_rank() < 6) {         // parts
    out[threadIdx.x] = 1, tile.sync();  // waits
    out[threadIdx.x ^ 1] += 1;
  }
  __syncthreads();
  out[threadIdx.x] += 2;
}

KERNEL lane_outside_mask(float* out) {
  out[threadIdx.x] = 1;
  if (threadIdx.x <= 16) __syncwarp(0xffff);  // waits
  out[threadIdx.x] += 2;
}

KERNEL count_too_high(float* out) {
  if (threadIdx.x >= 64) return;  // parts
  out[threadIdx.x] = 1;
  asm volatile("bar.sync 1, 96;" ::: "memory");  // waits
  out[threadIdx.x ^ 1] += 1;
}

KERNEL idle_blocks(float* out, int busy) {
  if (blockIdx.x >= busy) return;  // parts
  out[blockIdx.x] = 1;
  cg::this_grid().sync();  // waits
  out[blockIdx.x] += out[0];
}
