#include <gtest/gtest.h>

#include "analyzer/ingest/trace/state_line.h"
#include "analyzer/load/evidence.h"
#include "scenario.h"
#include "trace/reader.h"

namespace whyhang::testing {
namespace {

struct NodeStart {
  int rank;
  std::uint64_t own_time;
  std::uint64_t folder_time = 0;
  std::uint32_t attempt = 0;
};

// The positions, among the starts, of the processes of the newest job. Each rank is on a host of its own.
std::set<int> newest_job_of(const std::vector<NodeStart>& starts) {
  std::deque<TraceFile> files(starts.size());
  std::vector<std::filesystem::path> paths;
  for (const NodeStart& start : starts) {
    trace::Header& header = files[paths.size()].header();
    header.rank = start.rank;
    header.attempt = start.attempt;
    header.started_unix_time_ns = start.own_time;
    header.filed_unix_time_ns = start.folder_time;
    trace::set_text(header.host, std::to_string(start.rank));
    paths.push_back(files[paths.size()].save());
  }
  const TraceFiles found = find_trace_files(paths, "");
  std::set<int> positions;
  for (const TraceLocation& location : found.jobs.at(0))
    positions.insert(static_cast<int>(std::ranges::find(paths, location.file()) - paths.begin()));
  return positions;
}

TEST(Clusters, RunsAreKeptApartThoughOneHostsClockIsFarBehind) {
  EXPECT_EQ(newest_job_of({{0, 1000}, {1, 1}, {0, 1010}, {1, 11}}), (std::set{2, 3}));
}

TEST(Clusters, ARunThatHasBegunOnOneHostDoesNotTakeTheOtherHostsOldTrace) {
  EXPECT_EQ(newest_job_of({{0, 1, 1}, {1, 1000, 2}, {0, 11, 11}}), (std::set{2}));
}

TEST(Clusters, NodesMayCountTheirRestartsDifferently) {
  EXPECT_EQ(newest_job_of({{0, 1}, {1, 2}, {0, 11, 0, 1}, {1, 12, 0, 0}}), (std::set{2, 3}));
}

TEST(Clusters, APartialReadReachesBackToTheFirstUnfinishedCall) {
  Scenario job(1, 1024);
  const Group nccl{7, {0}, trace::Backend::nccl};
  for (int call = 0; call < 1500; ++call) job[0].launch(nccl, all_reduce()).pass(nccl);
  EXPECT_EQ(trace::Trace(job[0].file().save(), 64).records().size(), 64);
  for (int call = 0; call < 200; ++call) job[0].launch(nccl, all_reduce());
  const trace::Trace trace(job[0].file().save(), 64);
  ASSERT_EQ(trace.records().size(), 256);
  EXPECT_EQ(trace.records().front().sequence(), 1700 - 256);
  EXPECT_EQ(trace.records().back().sequence(), 1699);
}

class StateLineTest : public ::testing::Test {
 protected:
  // Each rank waits in another group.
  StateLineTest() {
    for (int rank = 0; rank < 2; ++rank) {
      for (int call = 0; call < 300; ++call) job_[rank].call(job_.world, all_reduce());
      job_[rank].call({9, {0, 1}}, barrier()).block_in(rank == 0 ? job_.world : Group{9, {0, 1}}, barrier());
      std::string noise;
      for (int count = 0; count < 3000; ++count) noise += static_cast<char>(trace::Hash().add(count).add(rank).value());
      job_[rank].file().writer().add_text(noise);
      job_[rank].file().header().pid = 100 + rank;
      lines_[rank] = make_state_lines(job_[rank].file().save(),
                                      {.rank = GlobalRank{rank}, .pid = 100U + rank, .life = Life::running}, 60);
    }
  }

  static Evidence read(const std::string& log) {
    const std::filesystem::path path =
        std::filesystem::temp_directory_path() / ("test-" + std::to_string(getpid()) + ".log");
    std::ofstream(path) << log;
    Evidence evidence = gather_evidence({&path, 1}, {});
    std::filesystem::remove(path);
    return evidence;
  }

  Scenario job_{2, 256};
  std::array<std::vector<std::string>, 2> lines_;
};

TEST_F(StateLineTest, InterleavedPartsGiveTheProofThatTheTracesGive) {
  ASSERT_GT(lines_[0].size(), 1);
  ASSERT_EQ(lines_[0].size(), lines_[1].size());
  std::string log;
  for (std::size_t part = 0; part < lines_[0].size(); ++part) {
    EXPECT_LT(lines_[0][part].size(), PIPE_BUF);
    log += "[pod/a] " + lines_[0][part] + "1: " + lines_[1][part];
  }
  const Diagnosis diagnosis = diagnose(read(log).jobs, 60);
  ASSERT_EQ(diagnosis.findings.size(), 1);
  EXPECT_EQ(diagnosis.findings[0].basis, Basis::proven_deadlock);
  EXPECT_EQ(diagnosis.findings[0].summary, job_.diagnose(60).findings.at(0).summary);
}

TEST_F(StateLineTest, AStateThatLacksAPartIsSkipped) {
  std::string log = lines_[1].front();
  for (const std::string& line : lines_[0]) log += line;
  const Evidence evidence = read(log);
  EXPECT_EQ(evidence.jobs.at(0).processes.size(), 1);
  EXPECT_TRUE(evidence.skipped.at(0).name.starts_with("the state of rank 1"));
}

}  // namespace
}  // namespace whyhang::testing
