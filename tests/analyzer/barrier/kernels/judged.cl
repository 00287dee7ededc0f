// OpenCL kernels on which Oclgrind and whyhang must agree. Each diverges for some values of n and not for others, or
// never does.

#define KERNEL(name) kernel void name(global int* out, int n)
#define BARRIER barrier(CLK_GLOBAL_MEM_FENCE)

KERNEL(high_ids_return) {
  if (get_global_id(0) >= n) return;
  BARRIER;
  out[get_global_id(0)] = 1;
}

KERNEL(low_ids_return) {
  if (get_local_id(0) < n % 64) return;
  BARRIER;
  out[get_global_id(0)] = 1;
}

KERNEL(barrier_in_each_arm) {
  if (get_local_id(0) < n) {
    out[get_global_id(0)] = 1;
    barrier(CLK_GLOBAL_MEM_FENCE);
  } else {
    barrier(CLK_GLOBAL_MEM_FENCE);
    out[get_global_id(0)] = 2;
  }
}

KERNEL(strided_loop) {
  for (int i = get_local_id(0); i < n; i += get_local_size(0)) BARRIER;
}

KERNEL(rounded_up_loop) {
  int size = get_local_size(0);
  for (int i = get_local_id(0); i < (n + size - 1) / size * size; i += size) BARRIER;
}

KERNEL(whole_group_returns) {
  if (get_global_id(0) / get_local_size(0) * 64 >= n) return;
  BARRIER;
}

__attribute__((noinline)) void wait_if(bool condition) {
  if (condition) BARRIER;
}

KERNEL(through_call) { wait_if(max((int)get_local_id(0), 39) < n); }

KERNEL(through_local_memory) {
  local int limits[64];
  limits[get_local_id(0)] = n - get_local_id(0);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (limits[63 - get_local_id(0)] > 0) BARRIER;
}

KERNEL(through_private_array) {
  int trips[4] = {1, 1, 1, 1};
  trips[n % 4] = n % 4 + 1;
  for (int i = 0; i < trips[get_local_id(0) % 4]; ++i) BARRIER;
}

KERNEL(through_switch) {
  switch (clamp(n - (int)get_local_id(0), 0, 2)) {
    case 0: return;
    case 1: out[0] = 1; break;
    default: out[1] = 2;
  }
  BARRIER;
}

KERNEL(through_vectors) {
  uchar4 bytes = as_uchar4((uint)get_local_id(0) * 4 + n * 256);
  int2 pair = (int2)(bytes.x, bytes.y * 4);
  if (pair.x < pair.y) BARRIER;
}

KERNEL(through_floats) {
  if (floor(get_local_id(0) / (float)n) < 1.0f) BARRIER;
}
