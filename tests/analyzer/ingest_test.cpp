#include <gtest/gtest.h>

#include <random>

#include "analyzer/source/source_lines.h"
#include "scenario.h"
#include "trace/reader.h"

namespace whyhang::testing {
namespace {

struct Start {
  int rank;
  std::uint32_t launcher;
  std::uint32_t attempt = 0;
  const char* invocation = "ours";
};

// The positions, among the starts, of the processes of each job.
std::vector<std::vector<int>> jobs_of(const std::vector<Start>& starts) {
  std::deque<TraceFile> files(starts.size());
  std::vector<std::filesystem::path> paths;
  for (const Start& start : starts) {
    trace::Header& header = files[paths.size()].header();
    header.rank = start.rank;
    header.parent_pid = start.launcher;
    header.attempt = start.attempt;
    header.started_unix_time_ns = paths.size();
    trace::set_text(header.invocation, start.invocation);
    paths.push_back(files[paths.size()].save());
  }
  std::vector<std::vector<int>> jobs;
  for (const JobFiles& job : find_trace_files(paths, "").jobs) {
    jobs.emplace_back();
    for (const TraceLocation& location : job)
      jobs.back().push_back(static_cast<int>(std::ranges::find(paths, location.file()) - paths.begin()));
  }
  return jobs;
}

using Jobs = std::vector<std::vector<int>>;

TEST(TraceFiles, RestartsAndRepeatedRunsAreKeptApart) {
  EXPECT_EQ(jobs_of({{0, 1}, {1, 1, 1}, {0, 1, 1}}), (Jobs{{0}, {1, 2}}));
  EXPECT_EQ(jobs_of({{0, 1}, {1, 1}, {1, 1}, {0, 1}}), (Jobs{{0, 1}, {2, 3}}));
}

TEST(TraceFiles, JobsThatRunAtOnceAreToldApartByTheirLaunchers) {
  EXPECT_EQ(jobs_of({{0, 1}, {1, 2}, {1, 1}, {0, 2}}), (Jobs{{0, 2}, {1, 3}}));
}

TEST(TraceFiles, TheLaunchersOfOneJobAreJoined) { EXPECT_EQ(jobs_of({{0, 1}, {1, 2}}), (Jobs{{0, 1}})); }

TEST(TraceFiles, OlderRunsAreLeftOut) {
  EXPECT_EQ(jobs_of({{0, 1, 0, "older"}, {0, 2}}), (Jobs{{1}}));
  EXPECT_EQ(jobs_of({{0, 1, 0, ""}, {0, 2, 0, ""}}), (Jobs{{1}}));
}

// Processes of two-rank worlds, each on its host, which the folder got one after another.
struct Joiner {
  int rank;
  std::uint64_t store;  // zero for one that has only loaded PyTorch
  const char* host;
  const char* job = "";
  std::uint64_t start_s = 0;
};

Jobs jobs_of_joiners(const std::vector<Joiner>& joiners) {
  std::deque<ScriptedRank> processes;
  std::vector<std::filesystem::path> paths;
  for (const Joiner& joiner : joiners) {
    ScriptedRank& process = processes.emplace_back(joiner.rank, 2, 4);
    trace::Header& header = process.file().header();
    header.pid = paths.size() + 1;
    header.filed_unix_time_ns = (joiner.start_s * kSecond) + header.pid;
    header.has_no_calls = joiner.store == 0 ? 1 : 0;
    trace::set_text(header.host, joiner.host);
    trace::set_text(header.job, joiner.job);
    trace::set_text(header.invocation, "ours");
    if (joiner.store != 0) process.join(joiner.store, joiner.rank, 2);
    paths.push_back(process.file().save());
  }
  Jobs jobs;
  for (const JobFiles& job : find_trace_files(paths, "ours").jobs) {
    jobs.emplace_back();
    for (const TraceLocation& location : job)
      jobs.back().push_back(static_cast<int>(std::ranges::find(paths, location.file()) - paths.begin()));
  }
  return jobs;
}

TEST(Worlds, TheStoreDecidesWhereTheEnvironmentIsAlike) {
  EXPECT_EQ(jobs_of_joiners({{0, 5, "a"}, {1, 6, "a"}, {0, 6, "a"}, {1, 5, "a"}}), (Jobs{{0, 3}, {1, 2}}));
}

TEST(Worlds, TheEnvironmentDecidesWhereThePortIsAlike) {
  EXPECT_EQ(jobs_of_joiners({{0, 5, "a", "x"}, {1, 5, "b", "y"}, {0, 5, "c", "y"}, {1, 5, "d", "x"}}),
            (Jobs{{0, 3}, {1, 2}}));
}

TEST(Worlds, PartsThatDifferInOneOfThoseAreJoinedIfTheyLivedTogether) {
  EXPECT_EQ(jobs_of_joiners({{0, 5, "a", "step 0"}, {1, 5, "b", "step 1"}}), (Jobs{{0, 1}}));
  EXPECT_EQ(jobs_of_joiners({{0, 5, "a"}, {1, 6, "b"}}), (Jobs{{0, 1}}));
  EXPECT_EQ(jobs_of_joiners({{0, 5, "a", "x"}, {1, 6, "b", "y"}}), (Jobs{{0}, {1}}));
  EXPECT_EQ(jobs_of_joiners({{0, 5, "a", "step 0"}, {1, 5, "b", "step 1", 1000}}), (Jobs{{0}, {1}}));
}

TEST(Worlds, ACandidateTakesOnlyARankThatIsFreeInAWorldOfItsTime) {
  EXPECT_EQ(jobs_of_joiners({{0, 5, "a", "step 0"}, {1, 0, "b", "step 1"}}), (Jobs{{0, 1}}));
  EXPECT_EQ(jobs_of_joiners({{0, 5, "a"}, {1, 0, "b"}, {1, 5, "b"}}), (Jobs{{0, 2}}));
  EXPECT_EQ(jobs_of_joiners({{0, 5, "a"}, {1, 0, "b", "", 1000}}), (Jobs{{0}}));
}

TEST(SourceLines, AreQuotedWhateverEndsThemAndNeverFromAFileThatHasChanged) {
  TraceFile scratch;
  const std::string path = scratch.save();
  for (const char* end : {"\n", "\r\n", "\r"}) {
    std::ofstream(path) << "import torch" << end << end << "\tloss.backward() " << end << "step()";
    Finding finding{.locations = {{.file = path, .line = 3}, {.file = path, .line = 9}}};
    quote_source(finding, 0);
    EXPECT_EQ(finding.locations[0].source, "");
    quote_source(finding, ~0ULL);
    EXPECT_EQ(finding.locations[0].source, "loss.backward()");
    EXPECT_EQ(finding.locations[1].source, "");
  }
}

TEST(SourceLines, AreReadOnceUntilTheFileChanges) {
  TraceFile scratch;
  const std::string path = scratch.save();
  std::ofstream(path) << "one";
  const std::shared_ptr<const SourceFile> first = read_source(path, ~0ULL);
  EXPECT_EQ(read_source(path, ~0ULL), first);
  std::ofstream(path) << "one\ntwo";
  EXPECT_EQ(read_source(path, ~0ULL)->line(2), "two");
}

TEST(Ranks, FoldIntoRanges) {
  EXPECT_EQ(name_ranks({GlobalRank{3}}), "rank 3");
  EXPECT_EQ(name_ranks({GlobalRank{0}, GlobalRank{1}, GlobalRank{2}, GlobalRank{5}, GlobalRank{6}}), "ranks 0-2, 5, 6");
  Ranks strided;
  for (int rank = 0; rank < 1024; rank += 8) strided.insert(GlobalRank{rank});
  EXPECT_EQ(name_ranks(strided), "128 ranks (0, 8, 16, 24, 32, 40, 48, 56, ...)");
}

TEST(Ingest, DamagedTablesGiveAVerdictOrAnErrorAndNeverACrash) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  int verdicts = 0;
  for (int trial = 0; trial < 500; ++trial) {
    Scenario job(3, 16);
    job[0].call(job.world, all_reduce()).block_in(job.world, with_peer(Operation::send, 1));
    job[1].call(job.world, all_reduce()).block_in(job.world, barrier());
    TraceFile& file = job[trial % 2].file();
    for (int count = 0; count < 3; ++count) {
      file.bytes()[trace::kHeaderBytes + (random() % file.header().tables_used)] = static_cast<std::byte>(random());
    }
    try {
      verdicts += job.diagnose(0.5).ranks_recorded == 3 ? 1 : 0;
    } catch (const trace::ReadError& error) {
      EXPECT_NE(std::string(error.what()).find("damaged"), std::string::npos);
    }
  }
  EXPECT_GT(verdicts, 100);
}

}  // namespace
}  // namespace whyhang::testing
