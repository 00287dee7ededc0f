// The kernel that --kernels named is gone. The producer is launched first, and the stream keeps the order.
//
//   nvcc -cudart shared -lineinfo fixed.cu -o fixed && whyhang check --kernels --timeout 5 -- ./fixed

#include <cstdio>

struct Mailbox {
  float value;
};

__global__ void produce(Mailbox* mailbox) { mailbox->value = 21; }

__global__ void consume(Mailbox* mailbox) { mailbox->value *= 2; }

int main() {
  Mailbox* mailbox = nullptr;
  if (cudaMalloc(&mailbox, sizeof(Mailbox)) != cudaSuccess) {
    std::fputs("this needs an NVIDIA GPU\n", stderr);
    return 1;
  }
  produce<<<1, 1>>>(mailbox);
  consume<<<1, 1>>>(mailbox);
  cudaDeviceSynchronize();
  cudaFree(mailbox);
}
