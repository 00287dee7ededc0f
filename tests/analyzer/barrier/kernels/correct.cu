// Kernels that look like those of faulty.cu, and are right.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include <cassert>
#include <cstdio>

namespace cg = cooperative_groups;

#define KERNEL extern "C" __global__ void

KERNEL whole_block_returns(float* out, const int* lengths, int rows) {
  if (blockIdx.x >= rows || lengths[blockIdx.x] == 0) return;
  for (int i = 0; i < lengths[blockIdx.x]; ++i) {
    out[threadIdx.x] += 1;
    __syncthreads();
  }
}

KERNEL row_from_global_id(float* out, unsigned rows) {
  size_t id = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
  if (id / blockDim.x >= rows) return;
  out[id] = 1;
  __syncthreads();
  out[id ^ 1] += 1;
}

KERNEL same_trips_from_each_start(float* out, unsigned char tiles) {
  for (unsigned i = threadIdx.x; i < tiles * blockDim.x; i += blockDim.x) {
    out[i] = 1;
    __syncthreads();
  }
}

KERNEL loop_on_reduction(float* out) {
  while (__syncthreads_or(out[threadIdx.x] > 1)) out[threadIdx.x] /= 2;
}

KERNEL work_queue(float* out, int* next, int tasks) {
  __shared__ int task;
  while (true) {
    if (threadIdx.x == 0) task = atomicAdd(next, 1);
    __syncthreads();
    int mine = task;
    __syncthreads();
    if (mine >= tasks) return;
    out[mine * blockDim.x + threadIdx.x] = 1;
  }
}

KERNEL assertion_first(float* out, const int* index, int n) {
  assert(index[threadIdx.x] < n);
  if (out[threadIdx.x] < 0) {
    printf("negative at %d\n", threadIdx.x);
    __trap();
  }
  __syncthreads();
  out[index[threadIdx.x]] = 1;
}

KERNEL assertion_rules_out_remainder(float* out, unsigned n) {
  assert(n % blockDim.x == 0);
  for (unsigned i = threadIdx.x; i < n; i += blockDim.x) {
    out[i] = 1;
    __syncthreads();
  }
}

KERNEL warp_per_row(float* out, const int* starts, int rows) {
  int row = (blockIdx.x * blockDim.x + threadIdx.x) / 32;
  if (row < rows && starts[row] != starts[row + 1]) {
    float sum = 0;
    for (int i = starts[row] + threadIdx.x % 32; i < starts[row + 1]; i += 32) sum += out[i];
    for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(0xffffffff, sum, step);
    if (sum > 1) __syncwarp();
    out[row] = sum;
  }
  __syncthreads();
}

KERNEL mask_from_ballot(float* out, int width) {
  unsigned inside = __ballot_sync(0xffffffff, threadIdx.x < width);
  if (threadIdx.x < width) out[threadIdx.x] = __shfl_down_sync(inside, out[threadIdx.x], 1);
  bool is_positive = out[threadIdx.x] > 0;
  unsigned positive = __ballot_sync(0xffffffff, is_positive);
  if (is_positive) out[threadIdx.x] = __shfl_sync(positive, out[threadIdx.x], __ffs(positive) - 1);
  __syncthreads();
}

KERNEL active_lanes(int* out) {
  if (out[threadIdx.x] > 0) {
    cg::coalesced_group active = cg::coalesced_threads();
    out[threadIdx.x] = active.shfl(out[threadIdx.x], 0) + __popc(__ballot_sync(__activemask(), 1));
  }
  __syncthreads();
}

KERNEL some_tiles(int* out) {
  auto tile = cg::tiled_partition<8>(cg::this_thread_block());
  if (tile.meta_group_rank() % 3 == 0) out[threadIdx.x] = cg::reduce(tile, out[threadIdx.x], cg::plus<int>());
  __syncthreads();
}

KERNEL lanes_leave_before_shuffle(float* out, int n) {
  if (threadIdx.x >= n) return;
  out[threadIdx.x] = __shfl_up_sync(0xffffffff, out[threadIdx.x], 1);
}

KERNEL warp_barrier_in_each_arm(float* out) {
  if (threadIdx.x % 2 == 0) {
    out[threadIdx.x] = 1;
    __syncwarp();
    out[threadIdx.x] += out[threadIdx.x + 1];
  } else {
    __syncwarp();
    out[64] = 3;
  }
  __syncthreads();
}

KERNEL unaligned_barrier_in_each_arm(float* out) {
  if (threadIdx.x % 2 == 0) {
    out[threadIdx.x] = 1;
    asm volatile("barrier.sync 0; // even" ::: "memory");
  } else {
    asm volatile("barrier.sync 0; // odd" ::: "memory");
    out[threadIdx.x] = out[threadIdx.x - 1];
  }
}

KERNEL __launch_bounds__(128) producer_and_consumer(float* out, const int* rounds) {
  if (threadIdx.x < 32) {
    for (int round = 0; round < *rounds; ++round) {
      out[threadIdx.x] = round;
      asm volatile("bar.arrive 1, 128;" ::: "memory");
      asm volatile("bar.sync 2, 128;" ::: "memory");
    }
  } else {
    for (int round = 0; round < *rounds; ++round) {
      asm volatile("bar.sync 1, 128;" ::: "memory");
      out[threadIdx.x] += out[0];
      asm volatile("bar.arrive 2, 128;" ::: "memory");
    }
  }
}

KERNEL grid_loop_on_flag(float* out, volatile int* again) {
  cg::grid_group grid = cg::this_grid();
  while (*again) {
    grid.sync();
    if (grid.thread_rank() == 0) *again = out[0]-- > 0;
    grid.sync();
  }
}

__device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

KERNEL recursion_without_barrier(int* out) {
  out[threadIdx.x] = fibonacci(out[threadIdx.x]);
  __syncthreads();
}
