#include <cuda.h>

#include "support.h"

namespace {

using Words = std::vector<uint32_t>;

class Capture : public testing::Test {
 protected:
  void begin(cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) {
    ASSERT_EQ(cudaStreamBeginCapture(stream, mode), cudaSuccess);
  }

  cudaError_t end() { return cudaStreamEndCapture(stream, &graph); }

  void expect_invalidated() {
    CUstreamCaptureStatus status{};
    cuStreamIsCapturing(stream, &status);
    EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    EXPECT_EQ(cudaMemsetAsync(words, 0, 1, stream), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(end(), cudaErrorStreamCaptureInvalidated);
    EXPECT_EQ(graph, nullptr);
  }

  cudaError_t query_from_another_thread(cudaStreamCaptureMode mode) {
    const auto query = [&] {
      cudaThreadExchangeStreamCaptureMode(&mode);
      return cudaEventQuery(event);
    };
    return std::async(std::launch::async, query).get();
  }

  cudaStream_t stream = new_stream();
  cudaStream_t side = new_stream();
  cudaEvent_t event = new_event();
  uint32_t* words = on_device(Words{0, 0});
  cudaGraph_t graph = nullptr;
};

TEST_F(Capture, RunsNothingUntilEachReplay) {
  begin();
  cuStreamWriteValue32(stream, address_of(words), 7, 0);
  cudaEventRecord(event, stream);
  cudaStreamWaitEvent(side, event, 0);
  cudaMemcpyAsync(words + 1, words, 4, cudaMemcpyDeviceToDevice, side);
  cudaEventRecord(event, side);
  cudaStreamWaitEvent(stream, event, 0);
  ASSERT_EQ(end(), cudaSuccess);
  EXPECT_EQ(read_after(stream, words, 2), (Words{0, 0}));

  size_t nodes = 0;
  cudaGraphGetNodes(graph, nullptr, &nodes);
  EXPECT_EQ(nodes, 2);
  cudaGraphExec_t executable = nullptr;
  cudaGraphInstantiate(&executable, graph, 0);
  cudaGraphDestroy(graph);
  for (int replay = 0; replay < 2; ++replay) {
    cudaMemsetAsync(words, 0, 8, side);
    cudaGraphLaunch(executable, side);
    EXPECT_EQ(read_after(side, words, 2), (Words{7, 7}));
  }
  cudaGraphExecDestroy(executable);
}

TEST_F(Capture, ForbidsWaitingForCapturedWorkInEveryMode) {
  const std::pair<std::function<cudaError_t()>, cudaError_t> cases[] = {
      {[&] { return cudaStreamQuery(stream); }, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaStreamSynchronize(stream); }, cudaErrorStreamCaptureUnsupported},
      {cudaDeviceSynchronize, cudaErrorStreamCaptureUnsupported},
      {[&] { return cudaEventQuery(event); }, cudaErrorCapturedEvent},
      {[&] { return cudaEventSynchronize(event); }, cudaErrorCapturedEvent}};
  for (const auto& [call, error] : cases) {
    begin(cudaStreamCaptureModeRelaxed);
    cudaEventRecord(event, stream);
    EXPECT_EQ(call(), error);
    expect_invalidated();
  }
}

TEST_F(Capture, ModesDecideWhoMayMakeUnsafeCalls) {
  begin();
  EXPECT_EQ(query_from_another_thread(cudaStreamCaptureModeRelaxed), cudaSuccess);
  EXPECT_EQ(query_from_another_thread(cudaStreamCaptureModeThreadLocal), cudaSuccess);
  EXPECT_EQ(query_from_another_thread(cudaStreamCaptureModeGlobal), cudaErrorStreamCaptureUnsupported);
  expect_invalidated();

  begin(cudaStreamCaptureModeThreadLocal);
  EXPECT_EQ(query_from_another_thread(cudaStreamCaptureModeGlobal), cudaSuccess);
  void* start = nullptr;
  EXPECT_EQ(cuMemHostAlloc(&start, 1, 0), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  expect_invalidated();
}

TEST_F(Capture, OnlyABlockingStreamLocksTheLegacyStreamOut) {
  begin();
  EXPECT_EQ(cudaMemsetAsync(words, 0, 1, nullptr), cudaSuccess);
  EXPECT_EQ(end(), cudaSuccess);

  stream = new_stream(cudaStreamDefault);
  begin();
  CUstreamCaptureStatus status{};
  EXPECT_EQ(cuStreamIsCapturing(nullptr, &status), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  EXPECT_EQ(cudaMemsetAsync(words, 0, 1, stream), cudaSuccess) << "asking does not invalidate";
  EXPECT_EQ(cuStreamWriteValue32(nullptr, address_of(words), 1, 0), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  expect_invalidated();
}

TEST_F(Capture, HasNoEdgeToTheOutsideAndNoLooseEnd) {
  cudaEventRecord(event, side);
  begin();
  EXPECT_EQ(cudaStreamWaitEvent(stream, event, 0), cudaErrorStreamCaptureIsolation);
  expect_invalidated();

  begin();
  cudaEventRecord(event, stream);
  cudaStreamWaitEvent(side, event, 0);
  cudaMemsetAsync(words, 0, 1, side);
  EXPECT_EQ(end(), cudaErrorStreamCaptureUnjoined);
  EXPECT_EQ(cudaStreamSynchronize(side), cudaSuccess);
}

}  // namespace
