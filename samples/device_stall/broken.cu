// Hangs: a kernel waits for a flag, and the kernel that sets it is queued behind it on the same stream.
//
//   nvcc -cudart shared -lineinfo broken.cu -o broken && whyhang check --kernels --timeout 5 -- ./broken
//
// This keeps a real GPU busy until the process is ended. whyhang's emulator runs no kernels, so there you have to name
// the one that never ends, with WHYHANG_EMULATOR_ENDLESS_KERNEL=wait_for.

#include <cstdio>

struct Mailbox {
  int is_full;
  float value;
};

__global__ void wait_for(volatile int* flag) {
  while (*flag == 0) {}
}

__global__ void produce(Mailbox* mailbox) {
  mailbox->value = 21;
  __threadfence();
  mailbox->is_full = 1;
}

__global__ void consume(Mailbox* mailbox) { mailbox->value *= 2; }

int main() {
  Mailbox* mailbox = nullptr;
  if (cudaMalloc(&mailbox, sizeof(Mailbox)) != cudaSuccess) {
    std::fputs("this needs an NVIDIA GPU\n", stderr);
    return 1;
  }
  cudaMemset(mailbox, 0, sizeof(Mailbox));
  wait_for<<<1, 1>>>(&mailbox->is_full);
  consume<<<1, 1>>>(mailbox);
  produce<<<1, 1>>>(mailbox);
  cudaDeviceSynchronize();
  cudaFree(mailbox);
}
