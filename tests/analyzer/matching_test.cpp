#include <gtest/gtest.h>

#include "scenario.h"

namespace whyhang::testing {
namespace {

TEST(Mismatch, BlamesTheMinorityAtTheEarliestDifference) {
  Scenario job(3);
  job[0].call(job.world, all_reduce(4)).call(job.world, barrier());
  job[1].call(job.world, all_reduce(5)).call(job.world, all_reduce());
  job[2].call(job.world, all_reduce(4)).call(job.world, all_reduce());
  EXPECT_EQ(job.blame(), "collective-mismatch 1");
  EXPECT_EQ(job.diagnose().verdict, Verdict::hazard);
}

TEST(Mismatch, ATieListsBothSides) {
  Scenario job(2);
  job[0].block_in(job.world, all_reduce());
  job[1].block_in(job.world, barrier());
  EXPECT_EQ(job.blame(), "collective-mismatch 0, 1");
  EXPECT_EQ(job.diagnose().verdict, Verdict::hang);
}

TEST(Mismatch, AMajorityMustHoldWhateverTheLateRanksDo) {
  Scenario job(5);
  job[0].block_in(job.world, all_reduce());
  job[1].block_in(job.world, all_reduce());
  job[2].block_in(job.world, barrier());
  EXPECT_EQ(job.blame(), "collective-mismatch 0-2");
  EXPECT_TRUE(job.diagnose().findings.at(0).may_sharpen);
  job[3].block_in(job.world, all_reduce());
  EXPECT_EQ(job.blame(), "collective-mismatch 2");
}

TEST(Absence, ATieIsNotHeldBackForARankThatCannotCome) {
  Scenario job(3);
  const Group pair = job.group({0, 1});
  job[0].block_in(job.world, all_reduce());
  job[1].block_in(pair, barrier());
  job[2].exit(0);
  EXPECT_FALSE(job.diagnose().findings.at(0).may_break_tie);
}

TEST(Absence, ALateRankMayBreakATie) {
  Scenario job(3);
  job[0].block_in(job.world, all_reduce());
  job[2].exit(0);
  EXPECT_EQ(job.blame(), "collective-missing 0, 2");
  EXPECT_TRUE(job.diagnose().findings.at(0).may_break_tie);
  job[1].block_in(job.world, all_reduce());
  EXPECT_EQ(job.blame(), "collective-missing 2");
  EXPECT_FALSE(job.diagnose().findings.at(0).may_sharpen);
}

TEST(Absence, ARankWhosePartOfTheCallIsDoneCountsToo) {
  Scenario job(3);
  job[0].block_in(job.world, with_peer(Operation::reduce, 0));
  job[1].call(job.world, with_peer(Operation::reduce, 0));
  job[2].exit(0);
  EXPECT_EQ(job.blame(), "collective-missing 2");
}

TEST(Mismatch, ABrokenHabitBreaksATie) {
  Scenario job(2);
  for (int step = 0; step < 3; ++step) {
    for (ScriptedRank& rank : job.ranks()) rank.call(job.world, all_reduce());
  }
  job[0].block_in(job.world, barrier());
  job[1].block_in(job.world, all_reduce());
  EXPECT_EQ(job.blame(), "collective-mismatch 0");
}

TEST(Mismatch, APeriodicCallIsNoBrokenHabit) {
  Scenario job(2);
  for (ScriptedRank& rank : job.ranks()) {
    for (int step = 1; step <= 8; ++step) {
      rank.call(job.world, all_reduce());
      if (step == 4) rank.call(job.world, barrier());
    }
  }
  job[0].block_in(job.world, barrier());
  job[1].block_in(job.world, all_reduce());
  EXPECT_EQ(job.blame(), "collective-mismatch 0, 1");
}

TEST(Mismatch, IsStillKnownOnceItHasScrolledAway) {
  Scenario job(3, 16);
  for (int step = 0; step < 100; ++step) {
    for (int rank = 0; rank < 3; ++rank) job[rank].call(job.world, all_reduce(rank == 2 && step == 5 ? 9 : 4));
  }
  EXPECT_EQ(job.blame(), "collective-mismatch 2");
}

TEST(Mismatch, ErrorHandlingAfterAFailedCallIsAConsequence) {
  Scenario job(2);
  job[0].call(job.world, all_reduce(), Progress::failed).call(job.world, barrier(), Progress::failed).exit(1);
  job[1].call(job.world, all_reduce()).call(job.world, all_reduce(), Progress::failed).exit(1);
  EXPECT_EQ(job.blame(), "");
  EXPECT_EQ(job.diagnose().verdict, Verdict::failed);
}

TEST(Mismatch, OneThatFollowsFromAnotherIsLeftOutAndAnIndependentOneIsNot) {
  Scenario job(6);
  const Group left = job.group({0, 1, 2});
  const Group right = job.group({3, 4, 5});
  for (int rank = 0; rank < 6; ++rank) {
    job[rank]
        .call(rank < 3 ? left : right, all_reduce(rank % 3 == 1 ? 9 : 4))
        .call(job.world, all_reduce(rank == 0 ? 9 : 4));
  }
  EXPECT_EQ(job.blame(), "collective-mismatch 1; collective-mismatch 4");
}

TEST(Missing, BlamesTheRankThatLeftOrTheOneWithTheExtraCall) {
  Scenario left(3);
  left[0].block_in(left.world, barrier());
  left[1].block_in(left.world, barrier());
  left[2].exit(0);
  EXPECT_EQ(left.blame(), "collective-missing 2");

  Scenario extra(3);
  extra[0].block_in(extra.world, barrier());
  extra[1].exit(0);
  extra[2].exit(0);
  EXPECT_EQ(extra.blame(), "collective-missing 0");
}

TEST(Missing, ACallThatWasAbortedAndRecoveredFromIsNot) {
  Scenario job(3, 256, trace::Backend::nccl);
  const Group survivors = job.group({0, 1}, trace::Backend::nccl);
  for (int rank = 0; rank < 2; ++rank) {
    job[rank].call(job.world, all_reduce(), Progress::unknown).member_of(job.world).state =
        trace::CommunicatorState::aborted;
    job[rank].call(survivors, all_reduce()).exit(0);
  }
  job[2].exit(0);
  EXPECT_EQ(job.blame(), "");
}

TEST(Evidence, ALostTraceIsNeverHealthyAndNeverBlamed) {
  Scenario job(2);
  job[0].block_in(job.world, barrier());
  job[1].block_in(job.world, barrier());
  EXPECT_EQ(job.diagnose(60, 1).verdict, Verdict::inconclusive);
  EXPECT_EQ(job.blame(0.5, 1), "stall-unexplained ");
}

TEST(Evidence, ARankThatStoppedRecordingIsNotMissing) {
  Scenario job(2);
  job[0].call(job.world, barrier()).exit(0);
  job[1].file().header().state = trace::ProcessState::gave_up;
  EXPECT_EQ(job.blame(0.5), "");
  EXPECT_EQ(job.diagnose().verdict, Verdict::inconclusive);
}

TEST(Absence, CallersWhoseCallHasScrolledAwayAreNotTakenForTheOddOnes) {
  Scenario job(3, 4);
  const Group alone = job.group({0});
  job[0].call(job.world, barrier(), Progress::pending);
  for (int call = 0; call < 8; ++call) job[0].call(alone, barrier());
  for (const int rank : {1, 2}) job[rank].exit(0);
  EXPECT_EQ(job.blame(), "collective-missing 0-2");
}

}  // namespace
}  // namespace whyhang::testing
