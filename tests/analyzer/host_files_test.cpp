// Jobs as other hosts see them: through snapshots that may be old, and summaries.
#include "support/host_files.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "monitor/history_requests.h"
#include "monitor/live_traces.h"
#include "monitor/look_schedule.h"
#include "scenario.h"
#include "trace/ddp_entries.h"
#include "trace/snapshots/requests.h"

namespace whyhang::testing {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// Each host has two ranks.
class Cluster {
 public:
  explicit Cluster(int hosts, std::size_t histories = TraceWatcher::kHistoriesOfAWideJob)
      : job(2 * hosts), watcher_(TraceOpener::Memory::unchanged_parts, histories) {
    for (int rank = 0; rank < 2 * hosts; ++rank) {
      job[rank].file().header().pid = 100 + rank;
      trace::set_text(job[rank].file().header().host, fmt::format("node-{}", rank / 2));
      job[rank].call(job.world, all_reduce());
    }
    for (int host = 0; host < hosts; ++host) save(host);
  }

  void save(int host) {
    for (const int rank : {2 * host, (2 * host) + 1}) job[rank].beat();
    files.save(host, std::array{&job[2 * host].file(), &job[(2 * host) + 1].file()});
  }
  // The host was last heard of so long before the others.
  void silence(int host, std::chrono::seconds duration) const {
    fs::last_write_time(files.paths()[host], fs::file_time_type::clock::now() - duration);
  }

  Diagnosis look() {
    listed = sort_trace_files(files.paths(), "", listed);
    jobs.clear();
    jobs.push_back(watcher_.read(listed.jobs.at(0), {&listed.damaged}));
    Diagnosis diagnosis = diagnose(jobs, 60);
    return watcher_.want_histories_behind(diagnosis.findings, jobs, listed.jobs) ? look() : diagnosis;
  }
  // While the first host beats.
  std::string blame() {
    std::string text;
    look();
    save(0);
    for (const Finding& finding : look().findings)
      text += fmt::format("{} {}", name_of(finding.code), ranges_of(finding.culprit_ranks));
    return text;
  }
  void wait_on_first_host(std::uint64_t seconds) {
    for (const int rank : {0, 1}) job[rank].block_in(job.world, all_reduce()).idle(seconds);
    save(0);
  }

  Scenario job;
  HostFiles files;
  TraceFiles listed;
  std::vector<Job> jobs;

 private:
  TraceWatcher watcher_;
};

TEST(HostFiles, ARankIsNotBlamedByASnapshotFromBeforeTheWait) {
  Cluster cluster(2);
  cluster.wait_on_first_host(100);
  cluster.files.move_on(1, 1000 * kSecond);
  EXPECT_EQ(cluster.blame(), "");
  EXPECT_THAT(cluster.look().remarks, ::testing::Contains(::testing::HasSubstr("ranks 2, 3 had made further calls")));
}

TEST(HostFiles, ABusyRankIsBlamedOnceItsHostHasAnswered) {
  Cluster cluster(2);
  cluster.wait_on_first_host(100);
  cluster.job[2].block_in(cluster.job.world, all_reduce());
  cluster.job[3].call(cluster.job.group({3}), all_reduce());
  cluster.save(1);
  cluster.files.move_on(1, 115 * kSecond);
  EXPECT_EQ(cluster.blame(), "stall-unexplained 3");
}

TEST(HostFiles, AHostHasVanishedOnlyOnceItsBeatIsOverdue) {
  Cluster cluster(3);
  cluster.wait_on_first_host(100);
  for (const int host : {1, 2}) cluster.files.move_on(host, 1000 * kSecond);
  cluster.silence(2, 16s);
  EXPECT_EQ(cluster.blame(), "");
  cluster.silence(2, 100s);
  EXPECT_EQ(cluster.blame(), "rank-died 4, 5");
}

TEST(HostFiles, EveryRankThatWaitsForAVanishedHostIsListed) {
  Cluster cluster(2);
  for (const int rank : {0, 1}) {
    const Group pair = cluster.job.group({rank, rank + 2});
    cluster.job[rank + 2].call(pair, all_reduce());
    cluster.job[rank].call(pair, all_reduce()).block_in(pair, all_reduce()).idle(100);
  }
  for (const int host : {0, 1}) cluster.save(host);
  cluster.silence(1, 100s);
  ASSERT_EQ(cluster.blame(), "rank-died 2, 3");
  EXPECT_EQ(ranges_of(cluster.look().findings.front().waiting_ranks), "0, 1");
}

TEST(HostFiles, AWaitThatHasEndedSinceTheSnapshotIsNoStall) {
  Cluster cluster(2);
  for (const int rank : {2, 3}) cluster.job[rank].block_in(cluster.job.world, all_reduce()).idle(100);
  cluster.save(1);
  EXPECT_EQ(cluster.blame(), "stall-unexplained 0, 1");
  cluster.files.move_on(1, 201 * kSecond);
  EXPECT_EQ(cluster.blame(), "");
}

TEST(HostFiles, ADeadlockStaysProvenBetweenTwoBeatsOfAHost) {
  Cluster cluster(2);
  const Group other = cluster.job.group({0, 1, 2, 3});
  for (int rank = 0; rank < 4; ++rank)
    cluster.job[rank].call(other, all_reduce()).block_in(rank == 3 ? other : cluster.job.world, all_reduce());
  for (int beat = 0; beat < 2; ++beat) {
    cluster.save(0);
    cluster.save(1);
    cluster.look();
  }
  EXPECT_EQ(cluster.look().findings.at(0).basis, Basis::proven_deadlock);
}

TEST(HostFiles, ARankWithAnOldSnapshotIsNoStragglerButOneWithANewOneIs) {
  Cluster cluster(3);
  for (int rank = 0; rank < 6; ++rank) {
    for (int call = 0; call < 10; ++call) cluster.job[rank].call(cluster.job.world, all_reduce());
    if (rank != 5) cluster.job[rank].member_of(cluster.job.world).waiting = {200, 2000, 10};
  }
  for (const int host : {0, 1, 2}) cluster.save(host);
  cluster.files.move_on(2, 400 * kSecond);
  EXPECT_EQ(cluster.blame(), "");
  cluster.files.move_on(2, 110 * kSecond);
  EXPECT_EQ(cluster.blame(), "straggler 5");
}

TEST(HostFiles, OfAWideJobTheOddRankAndASampleAreReadInFull) {
  constexpr int kHosts = 40;
  Cluster cluster(kHosts, 8);
  for (int rank = 0; rank < 2 * kHosts; ++rank) {
    if (rank == 53) cluster.job[rank].stand_still().idle(100);
    if (rank != 53) cluster.job[rank].block_in(cluster.job.world, all_reduce()).idle(100);
  }
  for (int host = 0; host < kHosts; ++host) cluster.save(host);
  const Finding finding = cluster.look().findings.at(0);
  EXPECT_EQ(std::tuple(finding.code, ranges_of(finding.culprit_ranks), finding.waiting_ranks.size()),
            std::tuple(Code::rank_stuck, "53", 79));
  EXPECT_GE(std::ranges::count(cluster.jobs[0].processes, true, &Process::is_summary), 70);
}

TEST(HostFiles, OnlyTheAbsentRanksWithNewSnapshotsAreBlamed) {
  Cluster cluster(3);
  cluster.wait_on_first_host(100);
  cluster.files.move_on(1, 1000 * kSecond);
  EXPECT_EQ(cluster.blame(), "stall-unexplained 4, 5");
}

TEST(HostFiles, ARankThatHasGoneOnIsNotSaidToHaveMissedACallOrToHaveAnError) {
  Cluster cluster(2);
  for (const int rank : {0, 1})
    cluster.job[rank]
        .call(cluster.job.world, all_reduce(), Progress::failed)
        .call(cluster.job.group({rank}), barrier());
  cluster.job[2].member_of(cluster.job.world).error = kRemoteError;
  cluster.save(0);
  cluster.save(1);
  cluster.files.move_on(1, 1000 * kSecond);
  EXPECT_EQ(cluster.blame(), "");
}

// Eighty ranks, of which about twenty are read in full.
class WideJob : public ::testing::Test {
 protected:
  static constexpr int kRanks = 80;

  std::string blame() {
    for (int host = 0; host < kRanks / 2; ++host) cluster_.save(host);
    return cluster_.blame();
  }
  // Its backward has left the second of two parameters without a gradient, if `lacks_one`.
  void add_model(int rank, bool lacks_one) {
    trace::Writer& writer = cluster_.job[rank].file().writer();
    const std::array<trace::ParameterEntry, 2> parameters{
        {{.name = writer.add_text("a"), .first_hook_round = 1, .hook_round = 1, .ready_round = 1},
         {.name = writer.add_text("b"), .hook_round = lacks_one ? 0U : 1U, .ready_round = lacks_one ? 0U : 1U}}};
    writer.add(trace::ModelEntry{
        .identity = 1,
        .parameters = writer.ref_of(writer.add_array<trace::ParameterEntry>(parameters).data()),
        .replicas = kRanks,
        .steps = 2,
        .round = {.number = 1,
                  .state = lacks_one ? trace::RoundState::short_of_gradients : trace::RoundState::finished,
                  .abandoned = lacks_one}});
  }

  Cluster cluster_{kRanks / 2, 24};
};

TEST_F(WideJob, AnUnusedParameterOnEveryRankIsBlamedOnAll) {
  for (int rank = 0; rank < kRanks; ++rank) add_model(rank, true);
  EXPECT_EQ(blame(), "unused-parameter 0-79");
  EXPECT_THAT(cluster_.look().findings[0].summary, ::testing::Not(::testing::HasSubstr("alone")));
}

TEST_F(WideJob, AnUnusedParameterOnOneRankIsBlamedOnThatOne) {
  for (int rank = 0; rank < kRanks; ++rank) add_model(rank, rank == 41);
  EXPECT_EQ(blame(), "unused-parameter 41");
}

TEST_F(WideJob, AnotherModelOnOneRankIsFound) {
  for (int rank = 0; rank < kRanks; ++rank) {
    trace::Writer& writer = cluster_.job[rank].file().writer();
    const trace::ShapeEntry shape{writer.add_text("weight"), writer.add_text(rank == 41 ? "float32[5]" : "float32[4]")};
    writer.add(trace::WrappingEntry{.identity = 1, .shapes = writer.ref_of(&writer.add(shape)), .replicas = kRanks});
  }
  EXPECT_EQ(blame(), "model-mismatch 41");
}

TEST_F(WideJob, AMismatchThatSummariesNoLongerHaveIsNoTie) {
  for (int rank = 0; rank < kRanks; ++rank) {
    cluster_.job[rank].call(cluster_.job.world, all_reduce(rank == 41 ? 5 : 4));
    for (int call = 0; call < 3; ++call) cluster_.job[rank].call(cluster_.job.world, all_reduce());
  }
  EXPECT_EQ(blame(), "collective-mismatch 41");
}

TEST_F(WideJob, AStandstillOfAllRanksIsSeen) {
  for (ScriptedRank& rank : cluster_.job.ranks()) {
    rank.stand_still().idle(100);
    rank.file().writer().add(trace::ActivityEntry{rank.file().header().records_begun, 100 * kSecond, 100 * kSecond});
  }
  EXPECT_EQ(blame(), "rank-stuck 0-79");
}

TEST_F(WideJob, OnlyTheRankThatHasNotJoinedANewCommunicatorIsBlamed) {
  for (int rank = 0; rank < kRanks; ++rank) {
    trace::Writer& writer = cluster_.job[rank].file().writer();
    if (rank == 41) continue;
    const auto& creation =
        writer.add(trace::CreationEntry{.key = 1,
                                        .rank = rank,
                                        .size = kRanks,
                                        .kind = trace::CreationKind::communicator,
                                        .progress = rank < 2 ? Progress::pending : Progress::finished});
    if (rank < 2)
      cluster_.job[rank].idle(100).thread().wait = {.subject = writer.ref_of(&creation),
                                                    .kind = trace::WaitKind::creation};
  }
  EXPECT_EQ(blame(), "init-incomplete 41");
}

TEST(HostFiles, AWatcherReadsAgainOnlyWhatHasChanged) {
  Cluster cluster(2);
  cluster.look();
  const auto size = static_cast<std::streamsize>(fs::file_size(cluster.files.paths()[1]) - trace::kFrontBytes);
  std::fstream(cluster.files.paths()[1]).seekp(trace::kFrontBytes).write(std::string(size, 'x').data(), size);
  cluster.files.move_on(1, 200 * kSecond);
  cluster.look();
  EXPECT_EQ(std::pair(cluster.jobs[0].processes.size(), cluster.listed.damaged.size()), std::pair(4UL, 0UL));
  EXPECT_EQ(sort_trace_files(cluster.files.paths(), "").damaged.size(), 1);
}

TEST(HostFiles, DamageAnywhereIsRefusedOrSurvived) {
  Cluster original(2);
  original.wait_on_first_host(100);
  const fs::path& path = original.files.paths()[0];
  std::ostringstream whole;
  whole << std::ifstream(path).rdbuf();
  const trace::Beat beat = list_traces_in(path)[0].host()->beat();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  int refused = 0;
  for (int trial = 0; trial < 1500; ++trial) {
    std::string bytes = whole.str();
    const std::size_t first = trial % 8 == 0 ? 0 : beat.directory_offset;
    const std::size_t span = trial % 8 == 0 ? 80 : bytes.size() - first;
    for (int change = 0; change <= trial % 4; ++change) bytes[first + (random() % span)] = static_cast<char>(random());
    std::fstream(path).write(bytes.data(), std::ssize(bytes));
    TraceFiles files = sort_trace_files(original.files.paths(), "");
    std::vector<Job> jobs;
    jobs.reserve(files.jobs.size());
    for (const JobFiles& job : files.jobs)
      jobs.push_back(TraceWatcher(TraceOpener::Memory::none, trial % 3).read(job, {&files.damaged}));
    std::erase_if(jobs, [](const Job& job) { return job.processes.empty(); });
    diagnose(jobs, 60);
    refused += files.damaged.contains(path) ? 1 : 0;
    ASSERT_FALSE(files.damaged.contains(original.files.paths()[1]));
  }
  EXPECT_GT(refused, 100);
}

TEST(LookSchedule, AStallCutsALongRestShortAndAUsualPauseDoesNot) {
  Scenario scenario(1);
  trace::set_text(scenario[0].file().header().host, own_host());
  const JobFiles files{scenario[0].file().save()};
  Job job = TraceWatcher().read(files);
  job.processes[0].life = Life::running;
  LookSchedule schedule;
  schedule.begin_look();
  schedule.follow(job, files);
  schedule.end_look();
  auto now = LookSchedule::Clock::now() - 1h;  // so that the rest is not over
  const auto looks_in_a_step_of = [&](std::chrono::milliseconds step) {
    scenario[0].call(scenario.world, all_reduce()).file().save();
    int looks = 0;
    for (const auto end = now + step; now < end; now += 200ms) looks += schedule.is_due(now) ? 1 : 0;
    return looks;
  };
  EXPECT_EQ(looks_in_a_step_of(200ms), 0);
  EXPECT_THAT(looks_in_a_step_of(100s), ::testing::AllOf(::testing::Ge(3), ::testing::Le(6)));
  for (int step = 0; step < 5; ++step) looks_in_a_step_of(4s);
  EXPECT_EQ(looks_in_a_step_of(4s), 0);
  EXPECT_GE(looks_in_a_step_of(20s), 3);
}

class Requests : public ::testing::Test {
 protected:
  ~Requests() override { fs::remove(fs::temp_directory_path() / trace::kRequestFile); }

  // A minute in which each host tells one digest at one index, and for how long its ranks have waited.
  bool asks_after(std::array<std::uint32_t, 2> digests, std::array<std::uint8_t, 4> shares) {
    for (std::size_t host = 0; host < 2; ++host) {
      trace::Bytes counters;
      trace::append(counters, trace::bytes_of_value(trace::CountersHead{0, ++minute_, 1}));
      trace::append(counters, trace::bytes_of_value(trace::Milestone{{minute_ / 2U + minute_ % 2U, 0}, digests[host]}));
      trace::append(counters, std::as_bytes(std::span(shares).subspan(2 * host, 2)));
      const std::uint32_t checksum = trace::checksum_of(counters);
      std::memcpy(counters.data(), &checksum, sizeof checksum);
      cluster_.files.move_on(host, 200 * kSecond, counters);
    }
    cluster_.look();
    return requests_.update(cluster_.jobs[0], cluster_.listed.jobs[0], false, now_ += 1min);
  }
  int requests_in(int minutes, std::array<std::uint32_t, 2> digests, std::array<std::uint8_t, 4> shares) {
    int count = 0;
    while (minutes-- > 0) count += asks_after(digests, shares) ? 1 : 0;
    return count;
  }

  Cluster cluster_{2};
  HistoryRequests requests_{HistoryRequests::When::hosts_disagree};
  HistoryRequests::Clock::time_point now_;
  std::uint16_t minute_ = 0;
};

TEST_F(Requests, HostsThatAgreeAreLeftAlone) { EXPECT_EQ(requests_in(60, {7, 7}, {40, 35, 45, 30}), 0); }

TEST_F(Requests, OtherDigestsAreFollowedUpAtOnceAndThenRarely) {
  EXPECT_TRUE(asks_after({7, 8}, {}));
  EXPECT_LE(requests_in(240, {7, 8}, {}), 3);
}

TEST_F(Requests, ARankThatNeverWaitsIsFollowedUpButNotOneThatIsLateOnce) {
  EXPECT_FALSE(asks_after({7, 7}, {40, 0, 40, 40}) || asks_after({7, 7}, {40, 40, 40, 0}));
  EXPECT_TRUE(asks_after({7, 7}, {40, 40, 40, 0}));
}

}  // namespace
}  // namespace whyhang::testing
