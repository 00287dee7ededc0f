// Launches one kernel in each of the runtime's three ways.

struct Pair {
  double scale;
  char tag[5];
};

extern "C" __global__ void mixed(char first, int* target, Pair pair, int count) {
  *target = first + pair.tag[1] + count;
}

int main() {
  char first = 1;
  int* target = nullptr;
  Pair pair{};
  int count = 2;
  void* arguments[] = {&first, &target, &pair, &count};
  const cudaLaunchConfig_t config{dim3(2), dim3(32)};

  cudaMalloc(&target, sizeof *target);
  mixed<<<2, 32>>>(first, target, pair, count);
  cudaLaunchKernelExC(&config, reinterpret_cast<void*>(mixed), arguments);
  cudaLaunchCooperativeKernel(reinterpret_cast<void*>(mixed), config.gridDim, config.blockDim, arguments, 0, nullptr);
  cudaStreamSynchronize(nullptr);
  return cudaGetLastError();
}
