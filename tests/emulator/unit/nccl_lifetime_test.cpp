#include <unistd.h>

#include <cstring>
#include <string>

#include "nccl_fixture.h"

namespace {

int rank_of(ncclComm_t comm) {
  int rank = -1;
  ncclCommUserRank(comm, &rank);
  return rank;
}

class NonBlocking : public Nccl {
 protected:
  void SetUp() override {
    const Setting blocking("NCCL_COMM_BLOCKING", "0");
    Nccl::SetUp();
    for (ncclComm_t comm : comms) ASSERT_EQ(state_after(ncclInProgress, comm), ncclSuccess);
  }
};

TEST(NonBlockingInit, IsInProgressUntilItIsAborted) {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclComm_t comm = nullptr;
  int size = 0;
  EXPECT_EQ(ncclCommInitRankConfig(&comm, 2, id, 0, &config), ncclInProgress);
  EXPECT_EQ(state_of(comm), ncclInProgress);
  EXPECT_EQ(ncclCommCount(comm, &size), ncclInvalidArgument);
  EXPECT_EQ(ncclCommAbort(comm), ncclSuccess);
}

TEST_F(NonBlocking, ACallReturnsBeforeAnythingIsOnTheStream) {
  const Setting connecting("WHYHANG_EMULATOR_CONNECTING_BLOCKS", "1");
  int* values = on_device(Ints{1, 2, 3});
  for (int rank = 0; rank < kRanks; ++rank) {
    EXPECT_EQ(cudaStreamQuery(streams[0]), cudaSuccess);
    EXPECT_EQ(ncclAllReduce(values + rank, values + rank, 1, ncclInt32, ncclSum, comms[rank], streams[rank]),
              ncclInProgress);
  }
  EXPECT_EQ(state_after(ncclInProgress, comms[0]), ncclSuccess);
  EXPECT_EQ(read_after(streams[0], values, 1), Ints{6});
  EXPECT_EQ(ncclCommFinalize(comms[0]), ncclInProgress);
  EXPECT_EQ(state_after(ncclInProgress, comms[0]), ncclSuccess);
}

TEST_F(NonBlocking, SplitFillsTheHandleInLater) {
  std::array<ncclComm_t, kRanks> children = comms;
  EXPECT_EQ(ncclCommSplit(comms[0], 0, 0, children.data(), nullptr), ncclSuccess);
  EXPECT_EQ(children[0], nullptr);
  EXPECT_EQ(state_of(comms[0]), ncclInProgress);
  for (int rank : {1, 2}) ncclCommSplit(comms[rank], 0, 0, &children[rank], nullptr);
  for (int rank = 0; rank < kRanks; ++rank) {
    EXPECT_EQ(state_after(ncclInProgress, comms[rank]), ncclSuccess);
    EXPECT_EQ(rank_of(children[rank]), rank);
    EXPECT_EQ(ncclCommDestroy(children[rank]), ncclSuccess);
  }
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 29, 7)
TEST_F(Nccl, SurvivorsShrinkAndThenGrowBack) {
  int* values = on_device(Ints{1, 1});
  int excluded = 0;
  std::array<ncclComm_t, kRanks> shrunk{};
  for (int rank : {1, 2}) ncclBcast(values + rank - 1, 1, ncclInt32, 0, comms[rank], streams[rank]);
  EXPECT_EQ(ncclCommShrink(comms[0], &excluded, 1, shrunk.data(), nullptr, 0), ncclInvalidArgument);
  const auto shrink = [&](int rank) {
    if (rank != 0) ncclCommShrink(comms[rank], &excluded, 1, &shrunk[rank - 1], nullptr, NCCL_SHRINK_ABORT);
  };
  ASSERT_EQ(in_group(shrink), ncclSuccess);
  EXPECT_EQ(rank_of(shrunk[1]), 1);

  ncclUniqueId id;
  ASSERT_EQ(ncclCommGetUniqueId(shrunk[0], &id), ncclSuccess);
  for (ncclComm_t comm : comms) ncclCommAbort(comm);
  const auto grow = [&](int rank) {
    ncclCommGrow(shrunk[rank], kRanks, rank == 1 ? nullptr : &id, rank == 2 ? 2 : -1, &comms[rank], nullptr);
  };
  ASSERT_EQ(in_group(grow), ncclSuccess);
  EXPECT_EQ(all_reduce<int>(ncclInt32, ncclSum), 9);
}

TEST_F(Nccl, RevokeFreesTheStreamAndLeavesOnlyManagement) {
  connect(1, 0);
  ncclRecv(nullptr, 0, ncclInt32, 1, comms[0], streams[0]);
  EXPECT_EQ(ncclCommRevoke(comms[0], 0), ncclSuccess);
  EXPECT_EQ(cudaStreamQuery(streams[0]), cudaSuccess);
  EXPECT_EQ(ncclRecv(nullptr, 0, ncclInt32, 1, comms[0], streams[0]), ncclInvalidUsage);
  EXPECT_EQ(ncclCommFinalize(comms[0]), ncclInvalidArgument);
  std::array<ncclComm_t, kRanks> children{};
  EXPECT_EQ(in_group([&](int rank) { ncclCommSplit(comms[rank], 0, 0, &children[rank], nullptr); }), ncclSuccess);
}

TEST_F(Nccl, ASuspendedCommunicatorIsUselessUntilResumed) {
  EXPECT_EQ(in_group([&](int rank) { ncclCommSuspend(comms[rank], NCCL_SUSPEND_MEM); }), ncclSuccess);
  EXPECT_EQ(ncclRecv(nullptr, 0, ncclInt32, 1, comms[0], streams[0]), ncclInvalidUsage);
  EXPECT_EQ(in_group([&](int rank) { ncclCommResume(comms[rank]); }), ncclSuccess);
  EXPECT_EQ(all_reduce<int>(ncclInt32, ncclSum), 9);
}
#endif

TEST_F(Nccl, AFixedIdServesOneCommunicatorAfterAnother) {
  const Setting fixed("NCCL_COMM_ID", ("127.0.0.1:" + std::to_string(getpid())).c_str());
  std::array<ncclUniqueId, kRanks> ids{};
  for (ncclUniqueId& id : ids) ncclGetUniqueId(&id);
  EXPECT_EQ(std::memcmp(ids[0].internal, ids[1].internal, NCCL_UNIQUE_ID_BYTES), 0);
  for (int round = 0; round < 2; ++round) {
    for (ncclComm_t comm : comms) ncclCommDestroy(comm);
    ASSERT_EQ(in_group([&](int rank) { ncclCommInitRank(&comms[rank], kRanks, ids[rank], rank); }), ncclSuccess);
    EXPECT_EQ(all_reduce<int>(ncclInt32, ncclSum), 9);
  }
}

TEST_F(Nccl, AFreedHandleFailsLoudlyUntilTheNextCommunicatorTakesIt) {
  ncclComm_t freed = comms[2];
  ncclCommDestroy(freed);
  testing::internal::CaptureStderr();
  EXPECT_EQ(rank_of(freed), -1);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "emulator: a communicator was used after it was destroyed\n");
  ncclCommInitAll(&comms[2], 1, nullptr);
  EXPECT_EQ(comms[2], freed);
}

}  // namespace
