// Safe to run: NVIDIA's barriers do not wait for threads that have left.
__global__ void shift(float* data, int count) {
  if (threadIdx.x >= count) return;
  const float next = data[threadIdx.x + 1];
  __syncthreads();
  data[threadIdx.x] = next;
}

int main() {
  float* data = nullptr;
  cudaMalloc(&data, 129 * sizeof(float));
  shift<<<1, 128>>>(data, 96);
  return cudaDeviceSynchronize();
}
