#include "nccl_fixture.h"

namespace {

TEST_F(Nccl, ADeadLinkStallsEveryRankAndOneReportsIt) {
  const Setting dead("WHYHANG_EMULATOR_DEAD_LINK", "2");
  const Setting reporter("WHYHANG_EMULATOR_REMOTE_ERROR_RANK", "1");
  EXPECT_EQ(all_reduce<int>(ncclInt32, ncclSum), 9);
  int* values = on_device(Ints(kRanks));
  in_group([&](int rank) { ncclBcast(values + rank, 1, ncclInt32, 0, comms[rank], streams[rank]); });
  EXPECT_EQ(state_after(ncclSuccess, comms[1]), ncclRemoteError);
  EXPECT_EQ(state_of(comms[0]), ncclSuccess);
  for (int rank = 0; rank < kRanks; ++rank) EXPECT_TRUE(is_stuck(rank));
  EXPECT_EQ(ncclBcast(values, 1, ncclInt32, 0, comms[1], streams[1]), ncclRemoteError);
}

TEST_F(Nccl, OnlyTheFirstCollectiveWaitsToConnect) {
  const Setting connecting("WHYHANG_EMULATOR_CONNECTING_BLOCKS", "1");
  int* values = on_device(Ints(kRanks));
  const auto broadcast = [&](int rank) {
    return ncclBcast(values + rank, 1, ncclInt32, 0, comms[rank], streams[rank]);
  };
  auto first = std::async(std::launch::async, broadcast, 0);
  EXPECT_TRUE(is_waiting(first));
  EXPECT_EQ(in_group([&](int rank) { return rank == 0 ? ncclSuccess : broadcast(rank); }), ncclSuccess);
  EXPECT_EQ(first.get(), ncclSuccess);
  EXPECT_EQ(all_reduce<int>(ncclInt32, ncclSum), 9);
}

TEST_F(Nccl, EachDirectionConnectsOnItsOwn) {
  const auto send = [&](int rank) { return ncclSend(nullptr, 0, ncclInt32, 1 - rank, comms[rank], streams[rank]); };
  for (const int sender : {0, 1}) {
    auto sent = std::async(std::launch::async, send, sender);
    EXPECT_TRUE(is_waiting(sent));
    ncclRecv(nullptr, 0, ncclInt32, sender, comms[1 - sender], streams[1 - sender]);
    EXPECT_EQ(sent.get(), ncclSuccess);
  }
  EXPECT_EQ(send(0), ncclSuccess);
}

TEST_F(Nccl, MismatchesOfEqualSizeCompleteOnRequest) {
  const Setting complete("WHYHANG_EMULATOR_MISMATCHES_COMPLETE", "1");
  int* values = on_device(Ints{1, 2, 3, 0});
  ncclAllReduce(values, values, 1, ncclInt32, ncclSum, comms[0], streams[0]);
  ncclAllReduce(values + 1, values + 1, 1, ncclInt32, ncclMax, comms[1], streams[1]);
  ncclAllReduce(values + 2, values + 2, 1, ncclFloat32, ncclSum, comms[2], streams[2]);
  for (cudaStream_t stream : streams) cudaStreamSynchronize(stream);
  EXPECT_EQ(read_after(streams[0], values, 2), (Ints{6, 3}));

  in_group([&](int rank) { ncclBcast(values, 1, rank ? ncclInt32 : ncclInt64, 0, comms[rank], streams[rank]); });
  EXPECT_TRUE(is_stuck(0));
}

TEST_F(Nccl, OnlySmallSendsCompleteWithoutTheirReceiver) {
  connect(0, 1);
  const Setting complete("WHYHANG_EMULATOR_SMALL_SENDS_COMPLETE", "1");
  int* values = on_device(Ints(100'000, 5));
  int* received = on_device(Ints{0});
  ncclSend(values, 1, ncclInt32, 1, comms[0], streams[0]);
  EXPECT_EQ(cudaStreamSynchronize(streams[0]), cudaSuccess);
  ncclRecv(received, 1, ncclInt32, 0, comms[1], streams[1]);
  EXPECT_EQ(read_after(streams[1], received, 1), Ints{5});
  ncclSend(values, 100'000, ncclInt32, 1, comms[0], streams[0]);
  EXPECT_TRUE(is_stuck(0));
}

}  // namespace
