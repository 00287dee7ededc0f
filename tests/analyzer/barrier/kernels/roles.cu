// Kernels whose warps have roles, each with one fault and without it. All are for a launch of 2 blocks of 384 threads,
// with n = 6 and data = 0, 1, 0, 1, 1, 1. A comment marks the line at which the faulty one waits.

#define PAIR(name, ...)                                                                     \
  template <bool kFaulty>                                                                   \
  __device__ __forceinline__ void name(float* out, int* data, int n);                       \
  extern "C" __global__ void __VA_ARGS__ name##_faulty(float* out, int* data, int n) {      \
    name<true>(out, data, n);                                                               \
  }                                                                                         \
  extern "C" __global__ void __VA_ARGS__ name##_sound(float* out, int* data, int n) {       \
    name<false>(out, data, n);                                                              \
  }                                                                                         \
  template <bool kFaulty>                                                                   \
  __device__ __forceinline__ void name(float* out, int* data, int n)

#define ASM(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define SYNC(id, count) ASM("bar.sync %0, %1;", "r"(id), "n"(count))
#define ARRIVE(id, count) ASM("bar.arrive %0, %1;", "r"(id), "n"(count))
#define CLUSTER_SYNC() ASM("barrier.cluster.arrive; barrier.cluster.wait;")
#define POST(at) ASM("mbarrier.arrive.shared::cluster.b64 _, [%0];", "r"(at))
#define EXPECT(at, bytes) ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(at), "r"(bytes))
#define AWAIT(at, parity)                                                                                  \
  ASM("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }", "r"(at), \
      "r"((parity) & 1))
#define COPY "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
#define COPY_TENSOR "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes"
#define WARP (threadIdx.x / 32)

struct Pipeline {
  unsigned full, empty, tile;
};

__device__ __forceinline__ Pipeline set_up(int producers, int consumers) {
  __shared__ unsigned long long barriers[2];
  __shared__ __align__(128) float tile[256];
  const unsigned full = __cvta_generic_to_shared(barriers);
  if (threadIdx.x == 0) {
    ASM("mbarrier.init.shared.b64 [%0], %1;", "r"(full), "r"(producers));
    ASM("mbarrier.init.shared.b64 [%0], %1;", "r"(full + 8), "r"(consumers));
  }
  __syncthreads();
  return {full, full + 8, (unsigned)__cvta_generic_to_shared(tile)};
}

__device__ __forceinline__ unsigned in_block(unsigned address, unsigned rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// Nothing holds the producer back, so its own two arrivals can fill the barrier.
PAIR(runs_ahead) {
  for (int i = 0; i < n && WARP < 2; ++i) {
    if (WARP == 1) {
      ARRIVE(1, 64);
      if (!kFaulty) SYNC(2, 64);
    } else {
      SYNC(1, 64);  // waits in runs_ahead
      if (!kFaulty) ARRIVE(2, 64);
    }
  }
}

// Two jobs take turns at one barrier, and only a barrier of the whole block keeps them apart.
PAIR(reused_id) {
  if (WARP == 0) SYNC(1, 64);  // waits in reused_id
  if (WARP == 0) ARRIVE(2, 64);
  if (WARP == 1) ARRIVE(1, 64);
  if (!kFaulty) __syncthreads();
  if (WARP == 2) ARRIVE(1, 64);
  if (WARP == 3) SYNC(2, 64);
  if (WARP == 3) SYNC(1, 64);
}

PAIR(counts_too_many) {
  const Pipeline line = set_up(kFaulty ? 384 : 352, 1);
  if (WARP > 0) POST(line.full);
  if (WARP == 0) AWAIT(line.full, 0);  // waits in counts_too_many
}

PAIR(skips_a_tile) {
  const Pipeline line = set_up(32, 32);
  int phase = 0;
  if (WARP == 0) {
#pragma unroll 1
    for (int i = 0; i < n; ++i) {
      if (data[i] == 0) continue;  // skips in skips_a_tile
      POST(line.full);
      AWAIT(line.empty, phase++);
    }
  } else if (WARP == 1) {
#pragma unroll 1
    for (int i = 0; i < n; ++i) {
      if (!kFaulty && data[i] == 0) continue;
      AWAIT(line.full, phase++);  // waits in skips_a_tile
      POST(line.empty);
    }
  }
}

// Warp 2 reads each tile but is not waited for, so it can miss a phase.
PAIR(lapped) {
  const Pipeline line = set_up(32, kFaulty ? 32 : 64);
  for (int i = 0; i < n && WARP < 3; ++i) {
    if (WARP == 0) {
      POST(line.full);
      AWAIT(line.empty, i);
    } else {
      AWAIT(line.full, i);  // waits in lapped
      if (WARP == 1 || !kFaulty) POST(line.empty);
    }
  }
}

// One thread may speak for its warpgroup, but only once all four warps have been through a wgmma.
PAIR(speaks_for_others) {
  const Pipeline line = set_up(1, 1);
  for (int i = 0; i < n; ++i) {
    if (threadIdx.x == 0) {
      POST(line.full);
      AWAIT(line.empty, i);
    } else if (WARP / 4 == 1) {
      AWAIT(line.full, i);  // waits in speaks_for_others
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
      if (!kFaulty) ASM("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
#else
      if (!kFaulty) SYNC(1, 128);
#endif
      if (threadIdx.x == 128) POST(line.empty);
    }
  }
}

PAIR(short_last_copy) {
  const Pipeline line = set_up(1, 1);
  for (int i = 0; i < n; ++i) {
    const int bytes = i + 1 < n ? 1024 : 256;
    if (threadIdx.x == 0) {
      EXPECT(line.full, kFaulty ? 1024 : bytes);
      ASM(COPY " [%0], [%1], %2, [%3];", "r"(line.tile), "l"(out), "r"(bytes), "r"(line.full));
    }
    AWAIT(line.full, i);  // waits in short_last_copy
    __syncthreads();
  }
}

PAIR(a_copy_for_each_lane) {
  const Pipeline line = set_up(1, 1);
  if (threadIdx.x == 0) EXPECT(line.full, 16 * (1 + 2 + 3 + 4) + (kFaulty ? 16 : 0));
  if (threadIdx.x < 4)
    ASM(COPY " [%0], [%1], %2, [%3];", "r"(line.tile + 64 * threadIdx.x), "l"(out), "r"(16 * threadIdx.x + 16),
        "r"(line.full));
  AWAIT(line.full, 0);  // waits in a_copy_for_each_lane
}

// Two warps each bring a part, of a size that only the tensor map knows.
PAIR(tensor_not_copied) {
  const Pipeline line = set_up(1, 32);
  for (int i = 0; i < n && WARP < 3; ++i) {
    if (WARP == 2) {
      AWAIT(line.full, i);  // waits in tensor_not_copied
      POST(line.empty);
    } else if (threadIdx.x % 32 == 0) {
      if (WARP == 0) EXPECT(line.full, 1024);
      if (!kFaulty || i != 4)
        ASM(COPY_TENSOR " [%0], [%1, {%2}], [%3];", "r"(line.tile), "l"(out), "r"(i), "r"(line.full));
      AWAIT(line.empty, i);
    }
  }
}

PAIR(tells_wrong_block, __cluster_dims__(2)) {
  const Pipeline line = set_up(1, 1);
  CLUSTER_SYNC();
  if (threadIdx.x == 0 && blockIdx.x == 0) POST(in_block(line.empty, kFaulty ? 0 : 1));
  if (blockIdx.x == 1) AWAIT(line.empty, 0);  // waits in tells_wrong_block
  CLUSTER_SYNC();
}

// A barrier of the block does not keep another block from arriving before the mbarrier is set up.
PAIR(arrives_before_set_up, __cluster_dims__(2)) {
  const Pipeline line = set_up(1, 1);
  if (!kFaulty) CLUSTER_SYNC();
  if (threadIdx.x == 0 && blockIdx.x == 1) POST(in_block(line.full, 0));
  if (blockIdx.x == 0) AWAIT(line.full, 0);  // waits in arrives_before_set_up
}

PAIR(multicast_to_one, __cluster_dims__(2)) {
  const Pipeline line = set_up(1, 1);
  if (threadIdx.x == 0) EXPECT(line.full, 512);
  CLUSTER_SYNC();
  if (threadIdx.x == 0 && blockIdx.x == 0)
    ASM(COPY ".multicast::cluster [%0], [%1], 512, [%2], %3;", "r"(line.tile), "l"(out), "r"(line.full),
        "h"((short)(kFaulty ? 1 : 3)));
  AWAIT(line.full, 0);  // waits in multicast_to_one
  CLUSTER_SYNC();
}

// Each block brings half of a tile for both, so a buffer is free only when the consumers of both have read it.
PAIR(shared_stages, __cluster_dims__(2)) {
  __shared__ unsigned long long barriers[4];
  const unsigned full = __cvta_generic_to_shared(barriers), empty = full + 16;
  if (threadIdx.x < 4)
    ASM("mbarrier.init.shared.b64 [%0], %1;", "r"(full + 8 * threadIdx.x), "r"(threadIdx.x < 2 ? 1 : 2));
  const unsigned tile = set_up(1, 1).tile;
  CLUSTER_SYNC();
  for (int i = 0; i < n; ++i) {
    const unsigned stage = 8 * (i % 2);
    if (threadIdx.x == 0) {
      AWAIT(empty + stage, i / 2 + 1);  // waits in shared_stages
      EXPECT(full + stage, 1024);
      ASM(COPY_TENSOR ".multicast::cluster [%0], [%1, {%2}], [%3], %4;", "r"(tile), "l"(out), "r"(i),
          "r"(full + stage), "h"((short)3));
    } else if (WARP == 1) {
      AWAIT(full + stage, i / 2);
      __syncwarp();
      if (threadIdx.x < (kFaulty ? 33 : 34)) POST(in_block(empty + stage, threadIdx.x - 32));
    }
  }
  CLUSTER_SYNC();
}

// A warp that has left is not waited for; one that waits elsewhere is.
PAIR(one_role_in_cluster, __cluster_dims__(2)) {
  if (WARP >= 8 && !kFaulty) return;
  if (WARP < 8) CLUSTER_SYNC();  // waits in one_role_in_cluster
  out[threadIdx.x] = 1;
  SYNC(1, kFaulty ? 384 : 256);
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
PAIR(keeps_registers, __launch_bounds__(384, 1)) {
  if (WARP < 4) {
    ASM("setmaxnreg.dec.sync.aligned.u32 %0;", "n"(kFaulty ? 56 : 40));
  } else {
    ASM("setmaxnreg.inc.sync.aligned.u32 232;");  // waits in keeps_registers
  }
  SYNC(1, 384);
}
#endif

// The counter is never reset, so each round must wait for more.
PAIR(counter_of_rounds) {
  for (int round = 1; round <= n; ++round) {
    __syncthreads();
    if (threadIdx.x == 0) {
      if (!kFaulty || blockIdx.x == 0 || round < n) atomicAdd(data, 1);
      while (*(volatile int*)data < round * gridDim.x) {}  // waits in counter_of_rounds
    }
    __syncthreads();
  }
}

PAIR(lock_kept) {
  if (threadIdx.x != 0) return;
  while (atomicCAS(data, 0, 1) != 0) {}  // waits in lock_kept
  out[0] += 1;
  if (!kFaulty || n % 2 == 1) atomicExch(data, 0);
}

PAIR(flag_after_barrier) {
  __shared__ volatile int is_ready;
  if (threadIdx.x == 0) is_ready = 0;
  __syncthreads();
  if (threadIdx.x == 64 && !kFaulty) is_ready = 1;
  if (WARP == 0) {
    while (is_ready == 0) {}  // waits in flag_after_barrier
  }
  __syncthreads();
  if (threadIdx.x == 64) is_ready = 1;
}

// These two only look like waits that never end.
extern "C" __global__ void gives_up_waiting_sound(float* out, int* data, int n) {
  const Pipeline line = set_up(1, 1);
  unsigned is_over = 0;
  for (int i = 0; i < 10 * n && !is_over; ++i) {
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(is_over) : "r"(line.full));
  }
  out[threadIdx.x] = is_over;
}

extern "C" __global__ void retries_a_swap_sound(float* out, int* data, int n) {
  for (int seen = data[9], old; (old = atomicCAS(data + 9, seen, seen * 3)) != seen;) seen = old;
  __syncthreads();
}
