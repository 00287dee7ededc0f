#include <gtest/gtest.h>

#include "scenario.h"

namespace whyhang::testing {
namespace {

// Ranks 0 and 1 have both used two groups, and now each waits in the one that the other has not entered.
class CrossedWaits : public ::testing::Test {
 protected:
  CrossedWaits() {
    for (int rank = 0; rank < 2; ++rank) job[rank].call(first, all_reduce()).call(second, all_reduce());
    job[0].block_in(first, all_reduce());
  }

  Scenario job{3};
  Group first = job.group({0, 1});
  Group second = job.group({0, 1});
};

TEST_F(CrossedWaits, AreAProofAndThoseBehindThemOnlyWait) {
  job[1].block_in(second, all_reduce());
  job[2].block_in(job.world, barrier());
  const Finding finding = job.diagnose().findings.at(0);
  EXPECT_EQ(finding.basis, Basis::proven_deadlock);
  EXPECT_EQ(ranges_of(finding.culprit_ranks), "0, 1");
  EXPECT_EQ(ranges_of(finding.waiting_ranks), "2");
}

TEST_F(CrossedWaits, AreOnlyAStallIfOneHasItsOwnTimeout) {
  job[1].block_in(second, all_reduce(), true);
  EXPECT_EQ(job.blame(), "");
  EXPECT_EQ(job.blame(0.5), "stall-unexplained ");
}

TEST_F(CrossedWaits, AreNoProofWhileAnotherUserOfTheGroupIsBusy) {
  job[1].block_in(second, all_reduce());
  job[1].on_thread(1).member_of(first).users |= 2;
  EXPECT_EQ(job.blame(), "");
}

TEST_F(CrossedWaits, AreNoProofIfAUserHasEndedAndAnotherThreadMayTakeItsPlace) {
  job[1].block_in(second, all_reduce());
  job[1].on_thread(1).member_of(first).users |= 2;
  job[1].thread().id = 0;
  EXPECT_EQ(job.blame(), "");
  job[1].on_thread(0).thread().only_python_thread = 1;
  EXPECT_EQ(job.blame(), "collective-order 0, 1");
}

TEST_F(CrossedWaits, AreNoProofIfOneIsOnlyPending) {
  job[1].call(second, all_reduce(), Progress::pending);
  EXPECT_EQ(job.blame(), "");
}

TEST(WaitGraph, AStallBlamesTheEndOfTheChain) {
  Scenario job(3);
  job[0].block_in(job.group({0, 1}), barrier());
  job[1].block_in(job.group({1, 2}), barrier());
  EXPECT_EQ(job.blame(), "");
  EXPECT_EQ(job.blame(0.5), "stall-unexplained 2");
  EXPECT_EQ(ranges_of(job.diagnose(0.5).findings.at(0).waiting_ranks), "0, 1");
}

TEST(WaitGraph, TimeSpentStoppedDoesNotCount) {
  Scenario job(2);
  job[0].block_in(job.world, barrier());
  job[0].file().header().resumed_ns = job[0].file().header().heartbeat_ns += 1000 * kSecond;
  EXPECT_EQ(job.blame(), "");
}

TEST(WaitGraph, AnAnySourceReceiveIsStuckOnlyIfEveryPeerIs) {
  Scenario job(3);
  job[0].block_in(job.world, with_peer(Operation::recv, trace::kNoPeer));
  job[1].block_in(job.world, with_peer(Operation::recv, 0));
  EXPECT_EQ(job.blame(), "");
  job[2].block_in(job.world, with_peer(Operation::recv, 0));
  EXPECT_EQ(job.blame(), "p2p-deadlock 0-2");
}

TEST(WaitGraph, ATransferWhoseOtherHalfIsPostedIsNotStuck) {
  Scenario job(2);
  job[0].block_in(job.world, with_peer(Operation::recv, 1));
  job[1].call(job.world, with_peer(Operation::send, 0)).block_in(job.world, with_peer(Operation::recv, 0));
  EXPECT_EQ(job.blame(), "");
}

TEST(WaitGraph, ALeafOfABroadcastMayNotNeedAnotherLeaf) {
  Scenario job(3);
  const Group pair = job.group({1, 2});
  for (int rank = 0; rank < 3; ++rank) job[rank].call(job.world, barrier());
  for (int rank = 1; rank < 3; ++rank) job[rank].call(pair, barrier());
  job[1].block_in(job.world, with_peer(Operation::broadcast, 0));
  job[2].block_in(pair, barrier());
  EXPECT_EQ(job.blame(), "");
}

}  // namespace
}  // namespace whyhang::testing
