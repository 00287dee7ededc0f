#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "scenario.h"

namespace whyhang::testing {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

constexpr trace::Backend kNccl = trace::Backend::nccl;
constexpr std::uint32_t kHistory = 16;

class Device : public ::testing::Test {
 protected:
  Device() {
    for (ScriptedRank& rank : job.ranks()) rank.launch(world, all_reduce()).pass(world);
  }

  // Ranks 0 and 1 stand in the next collective, and their hosts wait for it.
  void peers_wait(std::uint64_t seconds) {
    for (const int rank : {0, 1}) job[rank].launch(world, all_reduce()).reach(world).synchronize().idle(seconds);
  }
  Finding root() { return job.diagnose().findings.at(0); }

  Scenario job{3, kHistory, kNccl};
  Group world = job.world;
};

TEST_F(Device, AStreamThatNeverReachesTheCallIsBlamedAfterTheTimeout) {
  peers_wait(100);
  job[2].launch(world, all_reduce()).synchronize().idle(100);
  EXPECT_EQ(job.blame(200), "");
  EXPECT_EQ(job.blame(), "device-stall 2");
}

TEST_F(Device, ACallThatIsStillQueuedCountsAgainstARankThatLeft) {
  job[0].launch(world, all_reduce()).reach(world).synchronize();
  job[1].launch(world, all_reduce()).synchronize();
  job[2].exit(0);
  EXPECT_EQ(job.blame(), "collective-missing 2");
}

TEST_F(Device, ARemoteErrorMayComeBeforeAnyDeviceHasReachedTheCall) {
  for (const int rank : {0, 1}) {
    job[rank].launch(world, all_reduce()).member_of(world).error = kRemoteError;
    job[rank].exit(1);
  }
  job[2].exit(0);
  EXPECT_EQ(job.blame(), "collective-missing 2");
}

TEST_F(Device, AStuckStreamIsStillBlamedAfterItsPeersHaveGivenUp) {
  peers_wait(100);
  job[2].launch(world, all_reduce()).synchronize().idle(100).member_of(world).error = kRemoteError;
  for (ScriptedRank& rank : job.ranks()) rank.exit(1);
  EXPECT_EQ(job.blame(), "device-stall 2");
}

TEST_F(Device, ACallThatAllHaveReachedBlamesNobody) {
  peers_wait(100);
  job[2].launch(world, all_reduce()).reach(world).idle(100);
  EXPECT_EQ(job.blame(), "transport-stall ");
}

TEST_F(Device, AGraphOnAnyRankMayHoldAStuckKernel) {
  peers_wait(100);
  job[2].launch({{world, all_reduce()}}, 0, trace::kReplayedRecord).reach(world).idle(100);
  EXPECT_EQ(job.blame(), "stall-unexplained ");
  job[0].member_of(world).error = 6;  // a peer has gone
  EXPECT_EQ(job.blame(), "stall-unexplained ");
  job[0].member_of(world).error = 2;  // a system error
  EXPECT_EQ(job.blame(), "transport-stall ");
}

class Ring : public Device {
 protected:
  Ring() {
    peers_wait(100);
    job[2].launch(world, all_reduce()).reach(world).idle(100);
    for (const int rank : {0, 1, 2}) trace::set_text(job[rank].file().header().host, "node-" + std::to_string(rank));
  }

  struct Steps {
    std::uint32_t offered;
    std::uint32_t awaited;
    std::uint32_t received;
  };
  void connect(int sender, Steps steps, trace::ConnectionEntry end = {}) {
    end.sender = sender;
    end.receiver = (sender + 1) % 3;
    trace::ConnectionEntry sending = end;
    sending.is_senders = 1;
    sending.steps_ready = steps.offered;
    job[end.is_relayed != 0 ? 0 : sender].file().writer().add(sending);
    end.is_relayed = 0;
    end.steps_ready = steps.awaited;
    end.steps_received = steps.received;
    job[end.receiver].file().writer().add(end);
  }

  static constexpr Steps kWithoutData{5, 9, 5};
  static constexpr Steps kWithoutRoom{9, 5, 5};
  static constexpr Steps kDead{9, 9, 5};
};

TEST_F(Ring, OnlyTheDeadLinkIsNamed) {
  connect(0, kWithoutRoom);
  connect(1, kDead);
  connect(2, kWithoutData);
  EXPECT_EQ(job.blame(), "transport-stall ");
  EXPECT_THAT(root().hosts, ::testing::ElementsAre("node-1", "node-2"));
}

TEST_F(Ring, CountsOfOtherConnectionsDoNotAddUpToADeadOne) {
  connect(1, kWithoutRoom);
  connect(1, kWithoutData, {.channel = 1});
  connect(1, kWithoutData, {.is_of_transfers = 1});
  connect(1, kWithoutData, {.communicator = 7});
  EXPECT_THAT(root().hosts, ::testing::IsEmpty());
}

TEST_F(Ring, AStepUnderWayIsNoDeadLink) {
  connect(1, kDead, {.changed_ns = job[1].file().header().heartbeat_ns});
  EXPECT_THAT(root().hosts, ::testing::IsEmpty());
}

TEST_F(Ring, CountsMayWrap) {
  connect(1, {2, 2, ~0U});
  EXPECT_THAT(root().hosts, ::testing::ElementsAre("node-1", "node-2"));
}

TEST_F(Ring, RelayedTransfersThatAreReceivedTogetherWaitForTheLastGpu) {
  connect(1, kDead, {.is_of_transfers = 1, .is_relayed = 1});
  job[0].file().writer().add(trace::ConnectionEntry{.receiver = 2, .is_of_transfers = 1, .is_senders = 1});
  job[2].file().writer().add(trace::ConnectionEntry{.receiver = 2, .steps_ready = 1, .is_of_transfers = 1});
  EXPECT_THAT(root().hosts, ::testing::IsEmpty());
}

TEST_F(Device, AnErrorBlamesOnlyAPeerThatFailedByItself) {
  for (const auto& [error, status, is_blamed] : {std::tuple(6, 3, true), {6, 143, false}, {2, 3, false}}) {
    Scenario failed(3, kHistory, kNccl);
    for (const int rank : {0, 1})
      failed[rank].launch(failed.world, all_reduce()).reach(failed.world).member_of(failed.world).error = error;
    failed[2].member_of(failed.world);
    for (const int rank : {0, 1, 2}) failed[rank].exit(rank == 2 ? status : 1);
    EXPECT_EQ(failed.blame().ends_with(" 2"), is_blamed) << error << ' ' << status;
  }
}

TEST_F(Ring, ARelayedSendIsItsOwnRanks) {
  connect(0, kWithoutRoom);
  connect(1, kDead, {.is_relayed = 1});
  EXPECT_THAT(root().details, Contains(HasSubstr("what rank 1 on node-1 sends does not reach rank 2")));
}

TEST_F(Device, OppositeOrdersAreAProofOnOneStreamOnly) {
  for (const int second_stream : {0, 1}) {
    Scenario pair(2, kHistory, kNccl);
    const std::vector groups{pair.world, pair.group({0, 1}, kNccl)};
    for (const int rank : {0, 1}) {
      pair[rank].launch(groups[rank], all_reduce()).reach(groups[rank]);
      pair[rank].launch(groups[1 - rank], all_reduce(), second_stream);
    }
    EXPECT_EQ(pair.blame(), second_stream == 0 ? "collective-order 0, 1" : "");
  }
}

TEST_F(Device, OppositeOrdersOnTwoStreamsAreAStall) {
  const std::vector groups{world, job.group({0, 1, 2}, kNccl)};
  for (const int rank : {0, 1, 2}) {
    for (const int stream : {rank / 2, 1 - (rank / 2)})
      job[rank].launch(groups[stream], all_reduce(), stream).reach(groups[stream], stream);
  }
  EXPECT_EQ(job.blame(), "");
  for (ScriptedRank& rank : job.ranks()) rank.idle(100);
  EXPECT_EQ(job.blame(), "collective-order 2");
  EXPECT_EQ(root().basis, Basis::stall);
}

TEST_F(Device, SoTheyAreIfOnlyTheOddRankUsesTwoStreams) {
  const Group other = job.group({0, 1, 2}, kNccl);
  for (const int rank : {0, 1})
    job[rank].launch(world, all_reduce()).reach(world).launch(other, all_reduce()).idle(100);
  job[2].launch(other, all_reduce(), 1).reach(other, 1).launch(world, all_reduce()).reach(world).idle(100);
  EXPECT_EQ(job.blame(), "collective-order 2");
}

TEST_F(Device, TheCallsOfOneGroupHaveNoOrder) {
  const std::vector groups{world, job.group({0, 1, 2}, kNccl)};
  for (const int rank : {0, 1, 2}) {
    job[rank].launch({{groups[rank / 2], all_reduce()}, {groups[1 - (rank / 2)], all_reduce()}});
    job[rank].reach(groups[0]).reach(groups[1]).idle(100);
  }
  EXPECT_EQ(job.blame(), "transport-stall ");
}

TEST_F(Device, DevicesThatStandStillTogetherMayWaitForAPeerThatHasLeft) {
  for (const int rank : {0, 1}) job[rank].synchronize().idle(100);
  job[2].exit(0);
  EXPECT_EQ(job.blame(), "stall-unexplained 2");
}

TEST_F(Device, ATeardownCountsFromTheLastProgressOfItsDevice) {
  job[2].launch(world, all_reduce()).thread().wait = {
      .since_ns = job[2].file().header().heartbeat_ns,
      .subject = job[2].file().writer().ref_of(&job[2].member_of(world)),
      .kind = trace::WaitKind::destroy};
  for (const int rank : {0, 1}) job[rank].launch(world, all_reduce()).pass(world).exit(0);
  job[2].idle(100).pass(world);
  EXPECT_EQ(job.blame(), "");
  job[2].idle(100);
  EXPECT_EQ(job.blame(), "stall-unexplained ");
}

TEST_F(Device, ARankKilledWithTheCallQueuedIsAbsent) {
  peers_wait(100);
  job[2].launch(world, all_reduce()).synchronize().kill();
  EXPECT_EQ(job.blame(), "rank-died 2");
  EXPECT_THAT(root().summary, HasSubstr("killed"));
}

TEST_F(Device, ARankKilledInACallThatTheOthersFinishedIsAbsent) {
  for (const int rank : {0, 1}) job[rank].launch(world, all_reduce()).pass(world);
  job[2].launch(world, all_reduce()).reach(world).synchronize().kill();
  peers_wait(100);
  EXPECT_EQ(job.blame(), "rank-died 2");
}

TEST_F(Device, ARankThatKeepsItsDeviceBusyIsAbsent) {
  peers_wait(100);
  job[2].idle(100).synchronize();
  EXPECT_EQ(job.blame(), "stall-unexplained 2");
  EXPECT_THAT(root().details, Contains(HasSubstr("busy with other work")));
}

TEST_F(Device, AStreamThatGotStuckLateIsStillTheCause) {
  peers_wait(500);
  job[2].idle(400).launch(world, all_reduce()).idle(100);
  EXPECT_EQ(job.blame(), "device-stall 2");
}

TEST_F(Device, ADeathThatOnlyTheDeadWaitedForMayHaveBeenTheFirst) {
  const Group near = job.group({0, 1}, kNccl);
  const Group far = job.group({1, 2}, kNccl);
  job[0].launch(near, all_reduce()).reach(near).idle(100);
  job[1].launch(far, all_reduce()).reach(far).synchronize().kill();
  job[2].kill();
  EXPECT_EQ(job.blame(), "rank-died 1, 2");
  EXPECT_TRUE(root().is_tie);
}

TEST_F(Device, AStreamBehindACallThatHasScrolledAwayIsNotBlamed) {
  const Group pair = job.group({0, 1}, kNccl);
  for (ScriptedRank& rank : job.ranks()) {
    for (std::uint32_t call = 0; call < 2 * kHistory; ++call) rank.launch(world, all_reduce());
    rank.reach(world);
  }
  for (const int rank : {0, 1}) job[rank].launch(pair, all_reduce()).idle(100);
  EXPECT_EQ(job.blame(), "stall-unexplained ");
}

TEST_F(Device, ALaunchWithoutItsEndMarkerIsNotStuck) {
  for (ScriptedRank& rank : job.ranks())
    --rank.launch(world, all_reduce()).reach(world).idle(100).timeline(world).marked;
  EXPECT_EQ(job.blame(), "");
}

TEST_F(Device, ASendIsSeenStuckOnlyIfItsLaunchHoldsNothingElse) {
  const Group host = job.group({0, 1});
  for (const int rank : {0, 1}) job[rank].call(host, barrier());
  job[1].block_in(host, barrier());
  job[0].launch({{world, with_peer(Operation::send, 1)}, {world, with_peer(Operation::recv, 2)}});
  job[0].reach(world).synchronize();
  EXPECT_EQ(job.blame(), "");
  job[2].launch(world, with_peer(Operation::send, 0)).pass(world);
  job[0].pass(world).launch(world, with_peer(Operation::send, 1)).reach(world).synchronize();
  EXPECT_EQ(root().basis, Basis::proven_deadlock);
}

TEST_F(Device, ThePeersOfALaterCallInAStuckGraphOnlyWait) {
  const Group first = job.group({0, 1}, kNccl);
  const Group second = job.group({1, 2}, kNccl);
  job[1].launch({{first, all_reduce()}, {second, all_reduce()}}, 0, trace::kReplayedRecord);
  job[1].reach(first).reach(second).idle(100);
  job[2].launch(second, all_reduce()).reach(second).idle(100);
  EXPECT_EQ(job.blame(), "stall-unexplained 0");
  EXPECT_EQ(ranges_of(root().waiting_ranks), "1, 2");
}

TEST_F(Device, TheJobsOwnTimeoutCountsAsAStall) {
  peers_wait(30);
  job[2].launch(world, all_reduce()).idle(30);
  for (ScriptedRank& rank : job.ranks()) rank.kill();
  EXPECT_EQ(job.blame(), "");
  job[0].abort(world);
  EXPECT_EQ(job.blame(), "device-stall 2");
}

TEST_F(Device, AFailureThatTheJobRecoveredFromIsOver) {
  peers_wait(100);
  const Group rest = job.group({0, 1}, kNccl);
  for (const int rank : {0, 1}) {
    job[rank].abort(world).member_of(world).error = 6;
    job[rank].launch(rest, all_reduce(), 1).pass(rest, 1).thread().wait = {};
  }
  EXPECT_EQ(job.blame(), "");
  for (ScriptedRank& rank : job.ranks()) rank.kill();
  const std::vector<Finding> findings = job.diagnose().findings;
  EXPECT_EQ(std::ranges::count(findings, Severity::error, &Finding::severity), 0);
}

TEST_F(Device, AReceiveThatStaysOpenIsNoStallWhileTheJobTrains) {
  const Group control = job.group({0, 1}, kNccl);
  job[0].launch(control, with_peer(Operation::recv, 1), 1).reach(control, 1);
  for (ScriptedRank& rank : job.ranks()) rank.idle(100).launch(world, all_reduce()).pass(world);
  EXPECT_EQ(job.blame(), "");
  for (ScriptedRank& rank : job.ranks()) rank.idle(100);
  EXPECT_EQ(job.blame(), "stall-unexplained 1");
}

TEST_F(Device, AFrozenTimelineOfALivingRankIsNotStuck) {
  for (const auto state : {trace::CommunicatorState::open, trace::CommunicatorState::closed}) {
    for (ScriptedRank& rank : job.ranks())
      rank.launch(world, all_reduce()).abort(world).idle(100).member_of(world).state = state;
    EXPECT_EQ(job.blame(), "");
  }
}

TEST_F(Device, ARankThatExitsWithItsPartUndoneIsNamed) {
  peers_wait(100);
  job[2].launch(world, all_reduce()).exit(0);
  EXPECT_THAT(root().details, Contains(HasSubstr("rank 2 made that call, and exited")));
}

TEST_F(Device, AnErrorAfterAPeersDeathFollowsFromIt) {
  peers_wait(1);
  job[2].launch(world, all_reduce()).reach(world).kill();
  job[0].member_of(world).error = 2;
  EXPECT_EQ(job.blame(), "rank-died 2");
}

}  // namespace
}  // namespace whyhang::testing
