// launcher SCENARIO ARGUMENT...: launches the kernels of kernels.cuh. Each COUNT is that of one launch, or of one rank.
// The emulator runs no kernel. A count that ends in `!` tells it to hold that launch in flight.
#include <cuda.h>
#include <nccl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "kernels.cuh"

#define OK(call) \
  if ((call) != 0) std::exit(std::fprintf(stderr, "failed: %s\n", #call))

constexpr int kBlock = 128;
float* data;

int prepare(const char* count, const char* kernel) {
  setenv("WHYHANG_EMULATOR_ENDLESS_KERNEL", std::strchr(count, '!') ? kernel : "", 1);
  return std::atoi(count);
}

extern "C" void launch_smooth(float* target, const char* count) {
  smooth<<<1, kBlock>>>(target, prepare(count, "smooth"));
}

// A step is a kernel and an all_reduce, in either order. A rank whose count is `-` sits the second step out.
int run_ranks(char** counts, int size, bool reduces_first) {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  for (int rank = 0; rank < size; ++rank) {
    if (fork() != 0) continue;
    const char number[] = {static_cast<char>('0' + rank), '\0'};
    setenv("RANK", number, 1);
    ncclComm_t world;
    cudaStream_t stream;
    OK(cudaMalloc(&data, 4096));
    OK(cudaStreamCreate(&stream));
    OK(ncclCommInitRank(&world, size, id, rank));
    for (const char* count : {"128", static_cast<const char*>(counts[rank])}) {
      while (*count == '-') pause();
      if (reduces_first) OK(ncclAllReduce(data, data, kBlock, ncclFloat, ncclSum, world, stream));
      smooth<<<1, kBlock, 0, stream>>>(data, prepare(count, "smooth"));
      if (!reduces_first) OK(ncclAllReduce(data, data, kBlock, ncclFloat, ncclSum, world, stream));
      OK(cudaStreamSynchronize(stream));
    }
    return ncclCommDestroy(world);
  }
  int failures = 0;
  for (int status = 0; wait(&status) > 0;) failures += status != 0;
  return failures;
}

// It never calls the runtime, so no hook sees it.
int use_driver(const char* how, const char* path, const char* count_text) {
  static char image[1 << 20];
  std::fread(image, 1, sizeof image - 1, std::fopen(path, "rb"));
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  CUfunction function;
  CUmodule module = nullptr;
  if (std::strcmp(how, "library") == 0) {
    CUlibrary library;
    CUkernel kernel;
    OK(cuLibraryLoadData(&library, image, nullptr, nullptr, 0, nullptr, nullptr, 0));
    OK(cuLibraryGetKernel(&kernel, library, "smooth"));
    OK(cuKernelGetFunction(&function, kernel));
  } else {
    OK(std::strcmp(how, "file") == 0 ? cuModuleLoad(&module, path) : cuModuleLoadData(&module, image));
    OK(cuModuleGetFunction(&function, module, "smooth"));
  }
  std::memset(image, 0, sizeof image);
  struct {
    float* data;
    int count;
  } buffer{nullptr, prepare(count_text, "smooth")};
  size_t bytes = sizeof buffer;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &buffer, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END};
  OK(cuLaunchKernel(function, 1, 1, 1, kBlock, 1, 1, 0, nullptr, nullptr, extra));
  OK(cuCtxSynchronize());
  return module == nullptr ? 0 : cuModuleUnload(module);
}

void launch_in_a_graph(int count) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  OK(cudaStreamCreate(&stream));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  smooth<<<1, kBlock, 0, stream>>>(data, count);
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  OK(cudaGraphLaunch(executable, stream));
}

int main(int argc, char** argv) {
  const auto is = [&](const char* scenario) { return std::strcmp(argv[1], scenario) == 0; };
  if (is("ranks") || is("ranks_reduce_first")) return run_ranks(argv + 2, argc - 2, !is("ranks"));
  if (is("replace")) return use_driver("file", argv[2], argv[4]) + use_driver("file", argv[3], argv[4]);
  if (is("data") || is("file") || is("library")) return use_driver(argv[1], argv[2], argv[3]);

  OK(cudaMalloc(&data, 1 << 20));
  // On a busy machine, the emulator takes longer over a deep queue of launches than the tests allow for a wait.
  constexpr int kQueueDepth = 100;
  for (int step = 0; is("after_an_epoch") && step < 20000; ++step) {
    smooth_job<<<1, kBlock>>>({data + step, 1.0F / static_cast<float>(step + 1), {}, kBlock});
    if (step % kQueueDepth == 0) OK(cudaDeviceSynchronize());
  }
  for (int size = kBlock; is("after_many_sizes") && size < 2000; ++size) {
    smooth<<<1, kBlock>>>(data, size);
    if (size % kQueueDepth == 0) OK(cudaDeviceSynchronize());
  }
  OK(cudaDeviceSynchronize());
  for (char** count = argv + 2; *count != nullptr; ++count) {
    if (is("after_an_epoch")) {
      smooth_job<<<1, kBlock>>>({data, 0.5F, {}, prepare(*count, "smooth_job")});
    } else if (is("leave_early")) {
      leave_early<<<1, kBlock>>>(data, prepare(*count, "leave_early"));
    } else if (is("graph")) {
      launch_in_a_graph(std::atoi(*count));
    } else {
      launch_smooth(data, *count);
    }
    OK(cudaDeviceSynchronize());
    std::printf("finished %s\n", *count);
    std::fflush(stdout);
    usleep(is("slowly") ? 1'000'000 : 0);
  }
}
