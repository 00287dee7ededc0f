#include <cuda.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "support.h"

namespace {

constexpr size_t kPage = 4096;

class Driver : public testing::Test {
 protected:
  void SetUp() override {
    cudaSetDevice(0);
    stream = new_stream();
    word = on_device(std::vector<uint32_t>{0, 0});
  }

  CUresult write(uint32_t value) { return cuStreamWriteValue32(stream, address_of(word), value, 0); }
  uint32_t read() { return read_after(stream, word, 1)[0]; }

  cudaStream_t stream = nullptr;
  uint32_t* word = nullptr;
};

// Of an unnamed file in the folder. Null if the file system has no such files.
void* map_shared_page(const char* folder) {
  const int descriptor = open(folder, O_TMPFILE | O_RDWR, 0600);
  if (descriptor < 0 || ftruncate(descriptor, kPage) != 0) return nullptr;
  void* page = mmap(nullptr, kPage, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  close(descriptor);
  return page;
}

TEST_F(Driver, ANewThreadHasNoContextUntilTheRuntimeGivesItOne) {
  std::thread([&] {
    CUcontext context = nullptr;
    CUevent event = nullptr;
    EXPECT_EQ(cuEventCreate(&event, 0), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuStreamWriteValue32(nullptr, address_of(word), 1, 0), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuCtxPopCurrent(&context), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuStreamGetCtx(stream, &context), CUDA_SUCCESS);
    cudaFree(nullptr);
    EXPECT_EQ(cuEventCreate(&event, 0), CUDA_SUCCESS);
  }).join();
}

TEST_F(Driver, DefaultStreamsFollowTheCurrentContext) {
  CUcontext other = nullptr;
  CUcontext found = nullptr;
  CUevent event = nullptr;
  int index = 0;
  cuEventCreate(&event, 0);
  Gate gate(nullptr);
  ASSERT_EQ(cuDevicePrimaryCtxRetain(&other, 5), CUDA_SUCCESS);
  cuCtxPushCurrent(other);
  cudaGetDevice(&index);
  EXPECT_EQ(index, 5);
  cuStreamGetCtx(CU_STREAM_PER_THREAD, &found);
  EXPECT_EQ(found, other);
  EXPECT_EQ(cuStreamQuery(nullptr), CUDA_SUCCESS);
  EXPECT_EQ(cuEventRecord(event, nullptr), CUDA_ERROR_INVALID_HANDLE);
  cuCtxPopCurrent(nullptr);
  EXPECT_EQ(cuStreamQuery(CU_STREAM_LEGACY), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(cuDevicePrimaryCtxRelease(5), CUDA_SUCCESS);
  EXPECT_EQ(cuDevicePrimaryCtxRelease(5), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(Driver, EachThreadHasItsOwnPerThreadStream) {
  Gate gate(cudaStreamPerThread);
  EXPECT_EQ(cuStreamQuery(CU_STREAM_PER_THREAD), CUDA_ERROR_NOT_READY);
  std::thread([] { EXPECT_EQ(cudaStreamQuery(cudaStreamPerThread), cudaSuccess); }).join();
}

TEST_F(Driver, WritesReachRegisteredMemoryInStreamOrderByItsDevicePointer) {
  auto* page = static_cast<uint64_t*>(mmap(nullptr, kPage, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  CUdeviceptr second = 0;
  ASSERT_EQ(cuMemHostRegister(page, kPage, CU_MEMHOSTREGISTER_DEVICEMAP), CUDA_SUCCESS);
  EXPECT_EQ(cuMemHostRegister(page, kPage, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  ASSERT_EQ(cuMemHostGetDevicePointer(&second, page + 1, 0), CUDA_SUCCESS);
  EXPECT_EQ(cuStreamWriteValue64(stream, address_of(page), 1, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuStreamWriteValue64(stream, second + 4, 1, 0), CUDA_ERROR_INVALID_VALUE);

  EXPECT_EQ(cuStreamWaitValue32(stream, address_of(word), 2, CU_STREAM_WAIT_VALUE_GEQ), CUDA_SUCCESS);
  EXPECT_EQ(cuStreamWriteValue64(stream, second, 1ULL << 40U, 0), CUDA_SUCCESS);
  EXPECT_EQ(std::atomic_ref(page[1]).load(), 0);
  cuStreamWriteValue32(new_stream(), address_of(word), 3, 0);
  cuStreamSynchronize(stream);
  EXPECT_EQ(page[1], 1ULL << 40U);
  EXPECT_EQ(cuMemHostUnregister(page), CUDA_SUCCESS);
  EXPECT_EQ(cuStreamWriteValue64(stream, second, 1, 0), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Driver, OnlyMappedHostMemoryHasADevicePointer) {
  for (const unsigned flags : {0, CU_MEMHOSTALLOC_DEVICEMAP}) {
    void* start = nullptr;
    CUdeviceptr address = 0;
    ASSERT_EQ(cuMemHostAlloc(&start, 8, flags), CUDA_SUCCESS);
    EXPECT_EQ(cuMemHostGetDevicePointer(&address, start, 0), flags ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cuMemFreeHost(start), CUDA_SUCCESS);
  }
}

TEST_F(Driver, AFileCanBeRegisteredOnlyOnTmpfs) {
  for (const char* folder : {"/dev/shm", "/var/tmp"}) {
    struct statfs file_system{};
    void* page = map_shared_page(folder);
    if (!page || statfs(folder, &file_system) != 0) GTEST_SKIP() << "no unnamed files in " << folder;
    EXPECT_EQ(cuMemHostRegister(page, kPage, 0),
              file_system.f_type == TMPFS_MAGIC ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
  }
}

TEST_F(Driver, StreamWritesFailOnRequest) {
  {
    const Setting unsupported("WHYHANG_EMULATOR_STREAM_WRITES", "unsupported");
    EXPECT_EQ(write(1), CUDA_ERROR_NOT_SUPPORTED);
  }
  {
    const Setting lost("WHYHANG_EMULATOR_STREAM_WRITES", "lost");
    EXPECT_EQ(write(2), CUDA_SUCCESS);
    EXPECT_EQ(read(), 0);
  }
  const Setting limit("WHYHANG_EMULATOR_STREAM_WRITE_LIMIT", "1");
  EXPECT_EQ(write(3), CUDA_SUCCESS);
  EXPECT_EQ(write(4), CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(read(), 3);
}

TEST_F(Driver, RegistrationAndEventsFailOnRequest) {
  const Setting refuse("WHYHANG_EMULATOR_REFUSE_HOST_REGISTER", "1");
  const Setting events("WHYHANG_EMULATOR_DRIVER_EVENTS", "record");
  char byte = 0;
  CUevent event = nullptr;
  EXPECT_EQ(cuMemHostRegister(&byte, 1, 0), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(cuEventCreate(&event, 0), CUDA_SUCCESS);
  EXPECT_EQ(cuEventRecord(event, stream), CUDA_ERROR_UNKNOWN);
  EXPECT_EQ(cudaEventRecord(event, stream), cudaSuccess);
}

TEST_F(Driver, NamesItsErrors) {
  const char* name = nullptr;
  cuGetErrorName(CUDA_ERROR_INVALID_CONTEXT, &name);
  EXPECT_STREQ(name, "CUDA_ERROR_INVALID_CONTEXT");
}

TEST_F(Driver, AMisspeltSwitchEndsTheProcess) {
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const Setting misspelt("WHYHANG_EMULATOR_STREAM_WRITES", "lsot");
  EXPECT_DEATH(write(1), "cannot be \"lsot\"");
}

TEST_F(Driver, GuardedMemoryServesStreamsAndFaultsTheHost) {
  testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const Setting guard("WHYHANG_EMULATOR_GUARD_DEVICE_MEMORY", "1");
  word = on_device(std::vector<uint32_t>{7});
  EXPECT_EQ(read(), 7);
  write(8);
  EXPECT_EQ(read(), 8);
  EXPECT_DEATH(*static_cast<volatile uint32_t*>(word) = 9, "");
  EXPECT_EQ(cudaFree(word), cudaSuccess);
}

}  // namespace
