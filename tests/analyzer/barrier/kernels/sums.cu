// Each kernel computes a number from its arguments, and a barrier waits for ever with as many threads as that says.
// So a witness shows whether the instructions that computed it were read rightly.

__device__ __forceinline__ void show(unsigned long long value, int* out) {
  if (threadIdx.x > value % 1021) return;
  out[threadIdx.x] = 1;
  __syncthreads();
  out[threadIdx.x ^ 1] += 1;
}

// threadIdx.y is zero, but with it the compiler cannot keep to the uniform registers.
#define SUM(name, expression)                                                                             \
  extern "C" __global__ void name(int* out, int a, int b, long long c, long long d, float x) {            \
    show(expression, out);                                                                                \
  }                                                                                                       \
  extern "C" __global__ void name##_by_lane(int* out, int a, int b, long long c, long long d, float x) {  \
    a += threadIdx.y, b += threadIdx.y, c += threadIdx.y, d += threadIdx.y;                               \
    show(expression, out);                                                                                \
  }

__device__ __forceinline__ int through_the_stack(int a, int b) {
  int table[8];
  for (int i = 0; i < 8; ++i) table[i] = a * i;
  return table[b & 7];
}

__device__ __noinline__ int through_a_switch(int a, int b) {
  switch (b & 7) {
    case 0: return a + 5;
    case 1: return a * 3;
    case 2: return a >> 2;
    case 3: return a ^ 77;
    case 4: return 9 - a;
    case 5: return a * a;
    case 6: return a / 7;
    default: return a << 3;
  }
}

SUM(quotients, a / b + a % b + (unsigned)a / (unsigned)b + a / 7)
SUM(wide_quotients, c / d + c % d + (unsigned long long)c / (unsigned)b)
SUM(wide_sums, c - d + a - (c + 8 * d) + (long long)a * b + c * d + __umul64hi(c, d))
SUM(shifts, (a >> (b & 31)) + ((unsigned)a >> 3) + (c << (b & 63)) + (c >> (b & 63)) + __funnelshift_l(a, b, b))
SUM(logic, ((a & ~b) | (b ^ (int)c)) + (a | ~b) + (short)a + (signed char)b + __byte_perm(a, b, 0x5243))
SUM(bits, __popc(a) + 3 * __clz(b) + 5 * __ffs(a) + __brev(b) + __popcll(c) + __clzll(d))
SUM(comparisons,
    min(a, b) + max((unsigned)a, (unsigned)b) + min(c, d) + abs(a) + (c < d) + 2 * (c == d) + max(a + b, 9))
SUM(reals, (int)(x * b) + (int)ceilf(x) + (long long)((double)x * 3.5) + (x < a) + (int)fminf(x, b))
SUM(calls, through_the_stack(a, b) + through_a_switch(a, b))
