#include <nccl.h>

#include <array>
#include <numeric>

#include "nccl_fixture.h"

namespace {

TEST_F(Nccl, ReducesWithEveryBuiltInOperation) {
  const std::pair<ncclRedOp_t, float> cases[] = {
      {ncclSum, 9}, {ncclProd, 24}, {ncclMax, 4}, {ncclMin, 2}, {ncclAvg, 3}};
  for (const auto& [reduction, expected] : cases) {
    EXPECT_EQ(all_reduce<int8_t>(ncclInt8, reduction), expected);
    EXPECT_EQ(all_reduce<uint64_t>(ncclUint64, reduction), expected);
    EXPECT_EQ(all_reduce<__half>(ncclFloat16, reduction), expected);
    EXPECT_EQ(all_reduce<__nv_bfloat16>(ncclBfloat16, reduction), expected);
    EXPECT_EQ(all_reduce<double>(ncclFloat64, reduction), expected);
  }
}

TEST_F(Nccl, ALargeBroadcastWaitsForTheLastRank) {
  Ints sent(300'001);
  std::iota(sent.begin(), sent.end(), 0);
  const std::array buffers{on_device(sent), on_device(Ints(sent.size())), on_device(Ints(sent.size()))};
  for (int rank : {0, 1}) ncclBcast(buffers[rank], sent.size(), ncclInt32, 0, comms[rank], streams[rank]);
  EXPECT_TRUE(is_stuck(1));
  ncclBcast(buffers[2], sent.size(), ncclInt32, 0, comms[2], streams[2]);
  for (int rank : {1, 2}) EXPECT_EQ(read_after(streams[rank], buffers[rank], sent.size()), sent);
}

TEST_F(Nccl, AMismatchHangsEveryRankUntilItAborts) {
  for (int rank = 0; rank < kRanks; ++rank) {
    int* buffer = on_device(Ints{1});
    ncclAllReduce(buffer, buffer, 1, ncclInt32, rank == 2 ? ncclMax : ncclSum, comms[rank], streams[rank]);
  }
  for (int rank = 0; rank < kRanks; ++rank) EXPECT_TRUE(is_stuck(rank));
  EXPECT_EQ(ncclCommAbort(std::exchange(comms[0], nullptr)), ncclSuccess);
  EXPECT_EQ(cudaStreamSynchronize(streams[0]), cudaSuccess);
  EXPECT_TRUE(is_stuck(1));
}

TEST_F(Nccl, MessagesArriveInOrderAcrossStreams) {
  connect(0, 1);
  int* sent = on_device(Ints{1, 2});
  int* received = on_device(Ints{0, 0});
  Gate gate(streams[0]);
  ncclSend(sent, 1, ncclInt32, 1, comms[0], streams[0]);
  ncclSend(sent + 1, 1, ncclInt32, 1, comms[0], new_stream());
  for (int index : {0, 1}) ncclRecv(received + index, 1, ncclInt32, 0, comms[1], streams[1]);
  gate.open();
  EXPECT_EQ(read_after(streams[1], received, 2), (Ints{1, 2}));
}

TEST_F(Nccl, SendingFirstOnBothSidesNeedsAGroup) {
  int* values = on_device(Ints{1, 2, 0, 0});
  const auto swap = [&](int rank) {
    ncclSend(values + rank, 1, ncclInt32, 1 - rank, comms[rank], streams[rank]);
    ncclRecv(values + 2 + rank, 1, ncclInt32, 1 - rank, comms[rank], streams[rank]);
  };
  ncclGroupStart();
  ncclGroupStart();
  swap(0);
  ncclGroupEnd();
  EXPECT_EQ(cudaStreamQuery(streams[0]), cudaSuccess) << "only the outermost end launches";
  swap(1);
  ncclGroupEnd();
  cudaStreamSynchronize(streams[0]);
  EXPECT_EQ(read_after(streams[1], values + 2, 2), (Ints{2, 1}));

  swap(0);
  swap(1);
  EXPECT_TRUE(is_stuck(0));
}

TEST_F(Nccl, SplitOrdersByKeyAndLeavesOutNoColor) {
  std::array<ncclComm_t, kRanks> children = comms;
  ncclGroupStart();
  for (int rank = 0; rank < kRanks; ++rank) {
    ncclCommSplit(comms[rank], rank == 1 ? NCCL_SPLIT_NOCOLOR : 7, -rank, &children[rank], nullptr);
  }
  ASSERT_EQ(ncclGroupEnd(), ncclSuccess);
  EXPECT_EQ(children[1], nullptr);

  int* gathered = on_device(Ints{0, 0, 0, 0});
  ncclAllGather(on_device(Ints{10}), gathered, 1, ncclInt32, children[0], streams[0]);
  ncclAllGather(on_device(Ints{12}), gathered + 2, 1, ncclInt32, children[2], streams[2]);
  for (ncclComm_t child : children) EXPECT_EQ(ncclCommDestroy(child), ncclSuccess);
  EXPECT_EQ(read_after(nullptr, gathered, 4), (Ints{12, 10, 12, 10}));
}

TEST_F(Nccl, PreMulSumScalesEachRanksOwnInput) {
  const Setting guard("WHYHANG_EMULATOR_GUARD_DEVICE_MEMORY", "1");
  float* values = on_device(std::vector{1.0F, 10.0F, 100.0F});
  std::array<ncclRedOp_t, kRanks> reductions{};
  for (int rank = 0; rank < kRanks; ++rank) {
    float factor = 2;
    ncclRedOpCreatePreMulSum(&reductions[rank], rank == 0 ? on_device(std::vector{3.0F}) : &factor, ncclFloat32,
                             rank == 0 ? ncclScalarDevice : ncclScalarHostImmediate, comms[rank]);
    ncclAllReduce(values + rank, values + rank, 1, ncclFloat32, reductions[rank], comms[rank], streams[rank]);
    EXPECT_EQ(ncclRedOpDestroy(reductions[rank], comms[rank]), ncclSuccess);
  }
  EXPECT_NE(reductions[0], reductions[1]);
  EXPECT_EQ(read_after(streams[0], values, 1)[0], 223);
  EXPECT_EQ(ncclAllReduce(values, values, 1, ncclFloat32, reductions[0], comms[0], streams[0]), ncclInvalidArgument);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 31, 2)
TEST_F(Nccl, TwinsAndConfiguredCallsMatchThePlainOnes) {
  int* values = on_device(Ints{1, 2, 3, 0, 0, 0});
  const ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  ncclGather(values, values + 3, 1, ncclInt32, 0, comms[0], streams[0]);
  pncclGather(values + 1, nullptr, 1, ncclInt32, 0, comms[1], streams[1]);
  ncclGatherConfig(values + 2, nullptr, 1, ncclInt32, 0, comms[2], streams[2], &config);
  EXPECT_EQ(read_after(streams[0], values + 3, 3), (Ints{1, 2, 3}));
}

TEST_F(Nccl, ASimulatedGroupAndAZeroCountLaunchNothing) {
  int* value = on_device(Ints{1});
  ncclSimInfo_t info = NCCL_SIM_INFO_INITIALIZER;
  ncclGroupStart();
  ncclAllReduce(value, value, 1, ncclInt32, ncclSum, comms[0], streams[0]);
  EXPECT_EQ(ncclGroupSimulateEnd(&info), ncclSuccess);
  EXPECT_GT(info.estimatedTime, 0);
  ncclAllReduce(value, value, 0, ncclInt32, ncclSum, comms[0], streams[0]);
  EXPECT_EQ(all_reduce<int>(ncclInt32, ncclSum), 9);
}
#endif

TEST_F(Nccl, ACapturedCollectiveRunsAtEachReplayAndHoldsUpDestroy) {
  int* values = on_device(Ints{1, 1, 1});
  std::array<cudaGraphExec_t, kRanks> executables{};
  for (int rank = 0; rank < kRanks; ++rank) {
    cudaGraph_t graph = nullptr;
    cudaStreamBeginCapture(streams[rank], cudaStreamCaptureModeGlobal);
    ncclAllReduce(values + rank, values + rank, 1, ncclInt32, ncclSum, comms[rank], streams[rank]);
    ASSERT_EQ(cudaStreamEndCapture(streams[rank], &graph), cudaSuccess);
    cudaGraphInstantiate(&executables[rank], graph, 0);
    cudaGraphDestroy(graph);
    for (int replay = 0; replay < 2; ++replay) cudaGraphLaunch(executables[rank], streams[rank]);
  }
  EXPECT_EQ(read_after(streams[0], values, 1), Ints{9});
  auto destroyed = std::async(std::launch::async, ncclCommDestroy, std::exchange(comms[0], nullptr));
  EXPECT_TRUE(is_waiting(destroyed));
  for (cudaGraphExec_t executable : executables) cudaGraphExecDestroy(executable);
  EXPECT_EQ(destroyed.get(), ncclSuccess);
}

TEST_F(Nccl, MisuseIsRefused) {
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);
  ncclGroupStart();
  EXPECT_EQ(ncclSend(nullptr, 0, ncclInt32, kRanks, comms[0], streams[0]), ncclInvalidArgument);
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);

  ncclComm_t stale = std::exchange(comms[0], nullptr);
  ncclResult_t state = ncclInternalError;
  EXPECT_EQ(ncclCommFinalize(stale), ncclSuccess);
  EXPECT_EQ(ncclCommGetAsyncError(stale, &state), ncclSuccess);
  EXPECT_EQ(state, ncclSuccess);
  EXPECT_EQ(ncclCommDestroy(stale), ncclSuccess);
  EXPECT_EQ(ncclCommGetAsyncError(stale, &state), ncclInvalidArgument);
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 23, 0)
TEST(NcclInit, WaitsForEveryRank) {
  std::array<ncclUniqueId, 2> ids{};
  for (ncclUniqueId& id : ids) ASSERT_EQ(ncclGetUniqueId(&id), ncclSuccess);
  const auto join = [&](int rank) {
    ncclComm_t comm = nullptr;
    const ncclResult_t result = ncclCommInitRankScalable(&comm, 2, rank, 2, ids.data(), nullptr);
    ncclCommDestroy(comm);
    return result;
  };
  auto first = std::async(std::launch::async, join, 0);
  EXPECT_TRUE(is_waiting(first));
  EXPECT_EQ(join(1), ncclSuccess);
  EXPECT_EQ(first.get(), ncclSuccess);
}
#endif

}  // namespace
