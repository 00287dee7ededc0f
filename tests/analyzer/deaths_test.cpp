#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>

#include "scenario.h"

namespace whyhang::testing {
namespace {

constexpr trace::Termination kByTheLauncher{.signal = SIGTERM, .sent_by_parent = 1};

class Deaths : public ::testing::Test {
 protected:
  Deaths() {
    for (ScriptedRank& rank : job.ranks()) rank.call(job.world, barrier());
  }

  // As Gloo's call does when a peer has gone or its time is up.
  void fail_after(int rank, std::uint64_t seconds) {
    job[rank].block_in(job.world, barrier()).idle(seconds);
    job[rank].thread().first_failed_wait = std::exchange(job[rank].thread().wait, {});
    job[rank].raise("RuntimeError").exit(1);
  }

  Scenario job{3};
};

TEST_F(Deaths, ARankThatTheLauncherEndedOnItsWayIsNotBlamed) {
  fail_after(0, 0);
  job[1].raise("KeyError").exit(1);
  job[2].kill(kByTheLauncher);
  EXPECT_EQ(job.blame(), "rank-failed 1");
}

TEST(CaughtTimeout, IsOverOnceALaterCallHasFinishedEvenWithoutAWait) {
  Scenario job(3);
  const Group optional = job.group({0, 1, 2});
  job[2].block_in(optional, all_reduce()).idle(2);
  job[2].thread().first_failed_wait = job[2].thread().wait;
  job[2].resume(Progress::failed);
  for (ScriptedRank& rank : job.ranks()) rank.call(job.world, barrier());
  job[2].raise("ValueError").exit(1);
  for (const int rank : {0, 1}) {
    job[rank].block_in(job.world, barrier());
    job[rank].thread().first_failed_wait = job[rank].thread().wait;
    job[rank].resume(Progress::failed).raise("RuntimeError").exit(1);
  }
  EXPECT_EQ(job.diagnose().findings.at(0).code, Code::rank_failed);
  EXPECT_EQ(ranges_of(job.diagnose().findings.at(0).culprit_ranks), "2");
}

TEST_F(Deaths, ARankThatWentOnAfterAFailedCallStillWaitsAtThatCall) {
  job[0].exit(0);
  job[1].at_line(7).block_in(job.world, all_reduce());
  job[2].at_line(7).block_in(job.world, all_reduce()).resume(Progress::failed);
  job[2].at_line(8).block_in(job.world, barrier()).resume(Progress::failed);
  job[2].at_line(9).block_in(job.world, barrier());
  const Finding finding = job.diagnose().findings.at(0);
  EXPECT_EQ(ranges_of(finding.culprit_ranks), "0");
  const auto waiting = std::ranges::find(finding.locations, Role::waiting, &Location::role);
  ASSERT_NE(waiting, finding.locations.end());
  EXPECT_EQ(ranges_of(waiting->ranks), "1, 2");
  EXPECT_EQ(waiting->line, 7);
}

TEST_F(Deaths, TheLaunchersSigkillIsAConsequenceToo) {
  fail_after(0, 0);
  job[1].kill({.signal = SIGSEGV});
  job[2].kill({.signal = SIGKILL, .sent_by_parent = 1});
  EXPECT_EQ(job.blame(), "rank-died 1");
}

TEST_F(Deaths, AnErrorOfTheNetworkBlamesNoneOfThoseEndedAfterIt) {
  fail_after(0, 0);
  for (const int rank : {1, 2}) job[rank].kill(kByTheLauncher);
  EXPECT_EQ(job.blame(), "");
}

TEST_F(Deaths, ARankThatWasStuckUntilItsPeersTimedOutDidNotDie) {
  for (const int rank : {0, 1}) fail_after(rank, 100);
  job[2].stand_still().idle(100).kill(kByTheLauncher);
  EXPECT_EQ(job.blame(), "rank-stuck 2");
}

TEST_F(Deaths, NorDidOneThatWasStoppedUntilThen) {
  for (const int rank : {0, 1}) fail_after(rank, 100);
  job[2].kill({.signal = SIGKILL, .sent_by_parent = 1, .was_stopped = 1});
  EXPECT_EQ(job.blame(), "rank-stopped 2");
}

TEST_F(Deaths, KillingAHungJobDoesNotChangeItsCause) {
  for (const int rank : {0, 1}) job[rank].block_in(job.world, barrier()).idle(100).kill({.signal = SIGKILL});
  job[2].stand_still().idle(100).kill({.signal = SIGKILL});
  EXPECT_EQ(job.blame(), "rank-stuck 2");
}

TEST_F(Deaths, KillingAJobDoesNotHideTheExceptionThatHungIt) {
  for (const int rank : {0, 1}) job[rank].block_in(job.world, barrier()).idle(100).kill({.signal = SIGKILL});
  job[2].raise("KeyError").stand_still().idle(100).kill({.signal = SIGKILL});
  EXPECT_EQ(job.blame(), "rank-failed 2");
}

TEST_F(Deaths, InterruptingAHungJobDoesNotChangeItsCause) {
  for (const int rank : {0, 1}) fail_after(rank, 100);
  job[2].stand_still().idle(100).raise("KeyboardInterrupt").kill({.signal = SIGINT, .sent_by_parent = 1});
  EXPECT_EQ(job.blame(), "rank-stuck 2");
}

TEST_F(Deaths, InterruptingAHealthyJobBlamesNobody) {
  fail_after(0, 0);
  for (const int rank : {1, 2}) job[rank].raise("KeyboardInterrupt").kill({.signal = SIGINT, .sent_by_parent = 1});
  EXPECT_EQ(job.blame(), "");
}

TEST_F(Deaths, TheRankThatExitedBeforeTheLauncherEndedTheOthersFailed) {
  job[0].kill(kByTheLauncher);
  job[1].exit(1);
  job[2].exit(1);
  job[2].file().header().termination.sent_by_parent = 1;
  EXPECT_EQ(job.blame(), "rank-failed 1");
}

TEST_F(Deaths, AnExceptionThatATestRunnerKeptIsNoFailure) {
  for (ScriptedRank& rank : job.ranks()) rank.raise("AssertionError").exit(0);
  EXPECT_EQ(job.blame(), "");
}

TEST_F(Deaths, TheKernelsKillForMemoryIsNamed) {
  job[1].kill({.signal = SIGKILL, .out_of_memory = 1});
  EXPECT_THAT(job.diagnose().findings.at(0).summary, ::testing::HasSubstr("SIGKILL as the kernel ran out of memory"));
}

}  // namespace
}  // namespace whyhang::testing
