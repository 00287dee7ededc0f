#include <cupti.h>

#include <string>

#include "nccl_fixture.h"

namespace {

class Cupti : public testing::Test {
 protected:
  void SetUp() override {
    const auto forward = [](void* self, CUpti_CallbackDomain, CUpti_CallbackId, const void* data) {
      static_cast<Cupti*>(self)->on_call(*static_cast<const CUpti_CallbackData*>(data));
    };
    ASSERT_EQ(cuptiSubscribe(&subscriber, forward, this), CUPTI_SUCCESS);
  }

  void TearDown() override { cuptiUnsubscribe(subscriber); }

  void enable(CUpti_CallbackId id) { cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id); }
  void launch() { cudaLaunchKernel(this, dim3(2, 3), dim3(4), nullptr, 0, stream); }

  CUpti_SubscriberHandle subscriber = nullptr;
  cudaStream_t stream = new_stream();
  std::function<void(const CUpti_CallbackData&)> on_call;
};

void ignore(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}

TEST_F(Cupti, HasRoomForOneSubscriber) {
  CUpti_SubscriberHandle second = nullptr;
  EXPECT_EQ(cuptiSubscribe(&second, ignore, nullptr), CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
  EXPECT_EQ(cuptiUnsubscribe(subscriber), CUPTI_SUCCESS);
  {
    const Setting held("WHYHANG_EMULATOR_CUPTI", "held");
    EXPECT_EQ(cuptiSubscribe(&second, ignore, nullptr), CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
  }
  const Setting no_driver("WHYHANG_EMULATOR_CUPTI", "no-driver");
  EXPECT_EQ(cuptiSubscribe(&second, ignore, nullptr),
            CUDA_VERSION >= 13000 ? CUPTI_ERROR_UNKNOWN : CUPTI_ERROR_NOT_INITIALIZED);
}

TEST_F(Cupti, AnEnabledCallbackBracketsALaunchAndMayWriteToItsStream) {
  uint32_t* words = on_device(std::vector<uint32_t>{0, 0});
  on_call = [&](const CUpti_CallbackData& data) {
    const auto& parameters = *static_cast<const cuLaunchKernel_params*>(data.functionParams);
    EXPECT_STREQ(data.functionName, "cuLaunchKernel");
    cuStreamWriteValue32(parameters.hStream, address_of(words + data.callbackSite), parameters.gridDimY, 0);
  };
  launch();
  EXPECT_EQ(read_after(stream, words, 2), (std::vector<uint32_t>{0, 0}));
  enable(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
  launch();
  EXPECT_EQ(read_after(stream, words, 2), (std::vector<uint32_t>{3, 3}));
}

TEST_F(Cupti, AReplayShowsAsOneCall) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  std::string calls;
  on_call = [&](const CUpti_CallbackData& data) {
    if (data.callbackSite == CUPTI_API_ENTER) calls += std::string(data.functionName) + ";";
  };
  cuptiEnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  launch();
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&executable, graph, 0);
  cudaGraphLaunch(executable, stream);
  EXPECT_EQ(calls, "cuLaunchKernel;cuGraphLaunch;");
}

TEST_F(Cupti, NcclLaunchesWithItsArgumentsInOneBlock) {
  ncclComm_t comm = nullptr;
  int* value = on_device(Ints{1});
  int calls = 0;
  on_call = [&](const CUpti_CallbackData& data) {
    const auto& parameters = *static_cast<const cuLaunchKernelEx_params*>(data.functionParams);
    EXPECT_EQ(parameters.config->hStream, stream);
    EXPECT_EQ(parameters.kernelParams, nullptr);
    EXPECT_NE(parameters.extra, nullptr);
    ++calls;
  };
  enable(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx);
  ncclCommInitAll(&comm, 1, nullptr);
  ncclBcast(value, 1, ncclInt32, 0, comm, stream);
  EXPECT_EQ(calls, 2);
  ncclCommDestroy(comm);
}

}  // namespace
