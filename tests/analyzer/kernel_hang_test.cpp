// When a kernel with a divergent barrier is blamed. The traces are scripted, so that any time can have passed.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>

#include "scenario.h"

namespace whyhang::testing {
namespace {

// The timelines below the second argument take one barrier more than the others.
std::string divergent_ptx(std::string_view prelude) {
  return R"(.version 8.0
.target sm_80
.address_size 64
.visible .entry split(.param .u64 split_param_0, .param .u32 split_param_1) {
  .reg .pred %p<3>;
  .reg .b32 %r<4>;
  .reg .b64 %rd<2>;
  ld.param.u64 %rd1, [split_param_0];
  ld.param.u32 %r1, [split_param_1];
  mov.u32 %r2, %tid.x;
)" + std::string(prelude) +
         R"(
  setp.ge.u32 %p1, %r2, %r1;
  @%p1 bra $L_after;
  bar.sync 0;
  st.global.u32 [%rd1], %r2;
$L_after:
  bar.sync 0;
$L_end:
  ret;
}
)";
}

constexpr std::string_view kLeaveIfMemoryIsZero = R"(ld.global.u32 %r3, [%rd1];
  setp.eq.u32 %p2, %r3, 0;
  @%p2 bra $L_end;)";

class KernelInFlight : public ::testing::Test {
 protected:
  ~KernelInFlight() override { unlink(code.c_str()); }

  // Rank 1 launches the kernel and then the all_reduce in which rank 0 stands. Both hosts wait.
  void hold_for(std::uint64_t seconds, std::string_view prelude = "", std::uint64_t modified_unix_time_ns = 0) {
    std::ofstream(code) << divergent_ptx(prelude);
    trace::Writer& writer = job[1].file().writer();
    const auto add = [&](const auto& entry) { return writer.ref_of(&writer.add(entry)); };
    for (const std::string_view feature : {trace::kKernelsFeature, trace::kBarriersFeature})
      add(trace::FeatureEntry{writer.add_text(feature), 0, 1});
    const trace::Ref kernel = add(trace::KernelEntry{
        writer.add_text("split"), 0, add(trace::KernelCodeEntry{modified_unix_time_ns, writer.add_text(code)})});
    const std::uint64_t now = job[1].file().header().heartbeat_ns;
    const trace::Ref alike = add(trace::DistinctLaunchEntry{.time_ns = is_repeat ? now - kSecond : now,
                                                            .grid = {1, 1, 1},
                                                            .block = {64, 1, 1},
                                                            .kernel = kernel,
                                                            .argument_bytes = writer.add_numbers(std::array{0U, 4U}),
                                                            .arguments = writer.add_text({"\x05\0\0\0", 4}),
                                                            .device = writer.add_text("sm_80")});
    const trace::Ref launches = add(trace::LaunchEntry{.time_ns = now,
                                                       .grid = {1, 1, 1},
                                                       .block = {64, 1, 1},
                                                       .kernel = kernel,
                                                       .number = 1,
                                                       .alike = alike,
                                                       .is_behind_complete = knows_its_order});
    add(trace::TimelineEntry{
        .changed_ns = now, .launches = launches, .marked = 1, .state = trace::TimelineState::following});
    if (peer_has_called) job[0].launch(job.world, all_reduce()).reach(job.world).synchronize();
    job[0].idle(seconds);
    job[1].launch(job.world, all_reduce());
    if (has_reached_the_call) job[1].reach(job.world);
    job[1].synchronize().idle(seconds);
  }
  Finding root(Seconds timeout = 60) { return job.diagnose(timeout).findings.at(0); }

  bool is_repeat = false;
  bool knows_its_order = true;
  bool has_reached_the_call = false;  // on another stream than the kernel's
  bool peer_has_called = true;
  Scenario job{2, 16, trace::Backend::nccl};
  std::string code =
      std::filesystem::temp_directory_path() /
      (std::to_string(getpid()) + "-" + ::testing::UnitTest::GetInstance()->current_test_info()->name() + ".ptx");
};

TEST_F(KernelInFlight, IsOnlyAHazardWhileItMayBeAtWork) {
  hold_for(5);
  EXPECT_EQ(job.blame(), "barrier-divergence 1");
  EXPECT_TRUE(root().is_latent());
  EXPECT_EQ(root().waiting_ranks, Ranks{});
}

TEST_F(KernelInFlight, IsAProvenHangLongBeforeTheTimeout) {
  hold_for(11);
  EXPECT_EQ(job.blame(), "barrier-divergence 1");
  EXPECT_EQ(root().verdict, Verdict::hang);
  EXPECT_EQ(root().basis, Basis::recorded_fault);
  EXPECT_EQ(root().waiting_ranks, Ranks{GlobalRank{0}});
}

TEST_F(KernelInFlight, WaitsForTheTimeoutIfTheWitnessAssumesSomething) {
  hold_for(30, kLeaveIfMemoryIsZero);
  EXPECT_TRUE(root().is_latent());
  EXPECT_EQ(job.blame(20), "barrier-divergence 1");
  EXPECT_EQ(root(20).verdict, Verdict::hang);
  EXPECT_EQ(root(20).basis, Basis::stall);
}

TEST_F(KernelInFlight, WaitsForTheTimeoutIfTheSameLaunchHasEndedBefore) {
  is_repeat = true;
  hold_for(30);
  EXPECT_TRUE(root().is_latent());
  EXPECT_EQ(root(20).verdict, Verdict::hang);
  EXPECT_EQ(root(20).basis, Basis::stall);
}

TEST_F(KernelInFlight, IsBlamedWhereItKeepsACallFromStarting) {
  has_reached_the_call = true;
  hold_for(100);
  EXPECT_EQ(job.blame(), "barrier-divergence 1");
  EXPECT_EQ(root().verdict, Verdict::hang);
  EXPECT_EQ(root().waiting_ranks, Ranks{GlobalRank{0}});
}

TEST_F(KernelInFlight, IsNotBlamedWhereItMayBeBehindThatCall) {
  has_reached_the_call = true;
  knows_its_order = false;
  hold_for(100);
  EXPECT_EQ(job.blame(), "transport-stall ; barrier-divergence 1");
}

TEST_F(KernelInFlight, IsNotTakenToWaitForAnIdlePeer) {
  peer_has_called = false;
  job[0].launch(job.world, all_reduce()).pass(job.world).stand_still();
  job[1].launch(job.world, all_reduce()).pass(job.world);
  hold_for(100);
  EXPECT_EQ(job.blame(), "barrier-divergence 1");
  EXPECT_EQ(root().verdict, Verdict::hang);
}

TEST_F(KernelInFlight, IsBlamedAfterTheJobWasKilled) {
  hold_for(100);
  for (ScriptedRank& rank : job.ranks()) rank.kill();
  EXPECT_EQ(job.blame(), "barrier-divergence 1");
  EXPECT_EQ(root().verdict, Verdict::hang);
}

TEST_F(KernelInFlight, IsNotJudgedByALibraryThatHasBeenRebuilt) {
  hold_for(100, "", 1);
  EXPECT_EQ(job.blame(), "device-stall 1; kernel-not-analysed ");
  EXPECT_THAT(job.diagnose().findings.at(1).details.at(0), ::testing::HasSubstr("has changed since"));
}

}  // namespace
}  // namespace whyhang::testing
