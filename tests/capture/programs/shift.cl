kernel void shift(global int* data, int batch) {
  const int index = get_global_id(0);
  if (index >= batch) return;
  const int next = data[index + 1];
  barrier(CLK_GLOBAL_MEM_FENCE);
  data[index] = next;
}
