#include "support.h"

namespace {

using Bytes = std::vector<char>;

TEST(Stream, RunsInOrderWithoutHoldingUpTheHostOrOtherStreams) {
  cudaStream_t held = new_stream();
  char* memory = on_device(Bytes{0, 0});
  Gate gate(held);
  cudaMemsetAsync(memory, 1, 2, held);
  cudaMemsetAsync(memory, 2, 1, held);
  EXPECT_EQ(cudaStreamQuery(held), cudaErrorNotReady);
  EXPECT_EQ(read_after(new_stream(), memory, 2), (Bytes{0, 0}));
  gate.open();
  EXPECT_EQ(read_after(held, memory, 2), (Bytes{2, 1}));
}

TEST(Stream, TheDefaultStreamWaitsForBlockingStreams) {
  cudaStream_t blocking = new_stream(cudaStreamDefault);
  char* memory = on_device(Bytes{0});
  Gate gate(blocking);
  cudaMemsetAsync(memory, 1, 1, blocking);
  cudaMemsetAsync(memory, 2, 1, nullptr);
  EXPECT_EQ(cudaStreamQuery(nullptr), cudaErrorNotReady);
  gate.open();
  EXPECT_EQ(read_after(nullptr, memory, 1), Bytes{2});
}

TEST(Stream, FinishesItsWorkAfterItIsDestroyed) {
  cudaStream_t stream = new_stream();
  char* memory = on_device(Bytes{0});
  Gate gate(stream);
  cudaMemsetAsync(memory, 1, 1, stream);
  EXPECT_EQ(cudaStreamDestroy(stream), cudaSuccess);
  gate.open();
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  EXPECT_EQ(read_after(nullptr, memory, 1), Bytes{1});
}

TEST(Event, IsCompleteUntilRecordedAndOnceReached) {
  cudaStream_t stream = new_stream();
  cudaEvent_t event = new_event();
  EXPECT_EQ(cudaEventQuery(event), cudaSuccess);
  Gate gate(stream);
  cudaEventRecord(event, stream);
  float elapsed = 0;
  EXPECT_EQ(cudaEventQuery(event), cudaErrorNotReady);
  EXPECT_EQ(cudaEventElapsedTime(&elapsed, event, event), cudaErrorNotReady);
  gate.open();
  EXPECT_EQ(cudaEventSynchronize(event), cudaSuccess);
  EXPECT_EQ(cudaEventElapsedTime(&elapsed, event, event), cudaSuccess);
}

TEST(Event, AWaitKeepsTheRecordingThatItSaw) {
  cudaStream_t first = new_stream();
  cudaStream_t second = new_stream();
  cudaEvent_t event = new_event();
  Gate gate(first);
  cudaEventRecord(event, first);
  cudaStreamWaitEvent(second, event, 0);
  cudaEventRecord(event, new_stream());
  EXPECT_EQ(cudaEventSynchronize(event), cudaSuccess);
  cudaEventDestroy(event);
  EXPECT_EQ(cudaStreamQuery(second), cudaErrorNotReady);
  gate.open();
  EXPECT_EQ(cudaStreamSynchronize(second), cudaSuccess);
}

TEST(Memory, APageableSourceIsReadAtOnce) {
  cudaStream_t stream = new_stream();
  char* memory = on_device(Bytes{0});
  Gate gate(stream);
  Bytes source{1};
  cudaMemcpyAsync(memory, source.data(), 1, cudaMemcpyHostToDevice, stream);
  source[0] = 2;
  gate.open();
  EXPECT_EQ(read_after(stream, memory, 1), Bytes{1});
}

TEST(Memory, PointersKnowTheirKind) {
  char* memory = on_device(Bytes(8));
  cudaPointerAttributes attributes{};
  cudaPointerGetAttributes(&attributes, memory + 7);
  EXPECT_EQ(attributes.type, cudaMemoryTypeDevice);
  EXPECT_EQ(cudaFree(memory), cudaSuccess);
  cudaPointerGetAttributes(&attributes, memory);
  EXPECT_EQ(attributes.type, cudaMemoryTypeUnregistered);
  EXPECT_EQ(cudaFree(memory), cudaErrorInvalidValue);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidValue);
}

TEST(Unsupported, FailsByName) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(cudaCtxResetPersistingL2Cache(), cudaErrorNotSupported);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "emulator: cudaCtxResetPersistingL2Cache is not emulated\n");
}

}  // namespace
