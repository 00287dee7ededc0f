// The rounds of one host, on real files and a clock of the test's.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <deque>
#include <fstream>

#include "analyzer/ingest/trace/trace_location.h"
#include "trace/snapshots/requests.h"
#include "trace/snapshots/round.h"
#include "trace/writer.h"

namespace whyhang::trace {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kSecond = 1'000'000'000;
constexpr std::uint64_t kRoundsInASecond = kSecond / kRoundPeriodNs;

class LiveRank {
 public:
  LiveRank(const fs::path& folder, int rank, int world_size) {
    Header header = make_header(1 << 14, 1024);
    header.rank = rank;
    header.world_size = world_size;
    header.pid = 100 + rank;
    set_text(header.host, "node");
    file_ = Descriptor::open((folder / fmt::format("node-{}-0.whyhang", header.pid)).c_str(), O_RDWR | O_CREAT, 0600);
    EXPECT_EQ(ftruncate(file_.get(), static_cast<off_t>(header.file_bytes())), 0);
    memory_ = {
        static_cast<std::byte*>(mmap(nullptr, header.file_bytes(), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0)),
        header.file_bytes()};
    writer_ = std::make_unique<Writer>(memory_.data(), header);
    communicator = &writer_->add(CommunicatorEntry{.identity = 1, .rank = rank, .size = world_size});
    thread = &writer_->add(ThreadEntry{.id = header.pid});
    lock(F_WRLCK);
  }
  LiveRank(const LiveRank&) = delete;
  LiveRank& operator=(const LiveRank&) = delete;
  ~LiveRank() { munmap(memory_.data(), memory_.size()); }

  Writer& writer() { return *writer_; }
  void call(std::uint64_t count = 1) {
    writer_->append({.kind = RecordKind::call,
                     .position = advance(communicator->position, {count}),
                     .subject = writer_->ref_of(communicator)},
                    Progress::finished);
  }
  void kill() {
    lock(F_UNLCK);
    beats = false;
  }

  CommunicatorEntry* communicator;
  ThreadEntry* thread;
  bool beats = true;

 private:
  // This kind shows even to the process that holds it.
  void lock(short type) {
    struct flock lock{};
    lock.l_type = type;
    EXPECT_EQ(fcntl(file_.get(), F_OFD_SETLK, &lock), 0);
  }

  Descriptor file_;
  std::span<std::byte> memory_;
  std::unique_ptr<Writer> writer_;
};

class Rounds : public ::testing::Test {
 protected:
  Rounds() {
    fs::create_directories(shared_);
    EXPECT_TRUE(make_live_folder(live_.c_str()));
  }
  ~Rounds() override { fs::remove_all(shared_.parent_path()); }

  void start(int count, int world_size = 16) {
    for (int rank = 0; rank < count; ++rank) ranks_.emplace_back(live_, rank, world_size);
    train(8);
  }
  void wait(double seconds) {
    for (int round = 0; round < seconds * kRoundsInASecond; ++round) {
      now_ += kRoundPeriodNs;
      for (LiveRank& rank : ranks_) {
        if (rank.beats) rank.writer().header().heartbeat_ns = now_;
      }
      LiveFolder folder(live_.c_str());
      if (folder.try_lock() == LiveFolder::Lock::taken) make_round(folder, shared_.native(), {}, now_);
      beats_.insert(host().beat().time_ns);
    }
  }
  void train(double seconds, double step = 0.25) {
    for (int steps = 0; steps < seconds / step; ++steps) {
      for (LiveRank& rank : ranks_) {
        if (rank.beats) rank.call();
      }
      wait(step);
    }
  }

  std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const fs::directory_entry& entry : fs::directory_iterator(shared_)) {
      if (entry.path().extension() == kExtension) found.push_back(entry.path());
    }
    return found;
  }
  HostFile host() const { return *list_traces_in(files().at(0)).at(0).host(); }
  TraceLocation location_of(int rank) const {
    const std::vector<TraceLocation> all = list_traces_in(files().at(0));
    return *std::ranges::find(all, rank, [](const TraceLocation& location) { return location.header().rank; });
  }
  Condition condition_of(int rank) const { return host().condition(location_of(rank).slot()); }
  bool has_all_calls_of(int rank) {
    return location_of(rank).read().records().back().sequence() + 1 == ranks_[rank].writer().header().records_begun;
  }
  std::uint64_t request() const { return read_request((shared_ / kRequestFile).c_str()); }

  fs::path shared_ = fs::temp_directory_path() / fmt::format("rounds-{}", getpid()) / "shared";
  fs::path live_ = shared_.parent_path() / "live";
  std::deque<LiveRank> ranks_;
  std::uint64_t now_ = 1000 * kSecond;
  std::set<std::uint64_t> beats_;
};

TEST_F(Rounds, AHealthyHostHasOneFileAndOnlyBeats) {
  start(8);
  const std::uint32_t serial = host().beat().serial;
  beats_.clear();
  train(300);
  EXPECT_EQ(std::tuple(files().size(), host().size(), host().beat().serial), std::tuple(1, 8, serial));
  EXPECT_THAT(beats_.size(), ::testing::AllOf(::testing::Ge(20), ::testing::Le(22)));
  EXPECT_TRUE(condition_of(7).has_moved_on);
  EXPECT_EQ(request(), 0);
}

TEST_F(Rounds, AStallIsCopiedWithinASecondAndThenOnlyBeatsFast) {
  start(2);
  train(30);
  ranks_[0].thread->wait.kind = WaitKind::call;
  wait(1);
  EXPECT_TRUE(has_all_calls_of(0) && has_all_calls_of(1) && condition_of(0).is_current);
  const std::uint32_t serial = host().beat().serial;
  wait(100);
  EXPECT_EQ(std::pair(host().beat().serial, host().beat().period_ms), std::pair(serial, std::uint16_t{500}));
  EXPECT_GE(location_of(0).header().heartbeat_ns, now_ - kSecond);
}

TEST_F(Rounds, TheStalledHostsOfALargeJobBeatSeldom) {
  start(2, 131'072);
  ranks_[0].thread->wait.kind = WaitKind::call;
  wait(5);
  EXPECT_EQ(host().beat().period_ms, 15'000);
}

TEST_F(Rounds, UsualPausesAreNoStallsButALongerOneIs) {
  start(2);
  train(40, 8);
  const std::uint32_t serial = host().beat().serial;
  train(600, 8);
  EXPECT_EQ(host().beat().serial, serial);
  wait(10);
  EXPECT_TRUE(has_all_calls_of(0));
}

TEST_F(Rounds, OneLongPauseDoesNotDelayTheNextStall) {
  start(1);
  train(20, 20);
  train(5);
  wait(1);
  EXPECT_TRUE(has_all_calls_of(0));
}

TEST_F(Rounds, AWaitThatBeginsDuringAStallIsCopiedToo) {
  start(1);
  wait(8);
  ranks_[0].thread->wait.kind = WaitKind::device;
  wait(0.5);
  EXPECT_EQ(location_of(0).read().all<ThreadEntry>().at(0).second.wait.kind, WaitKind::device);
}

TEST_F(Rounds, ABusyHostAnswersARequestOnceByItsNextBeat) {
  start(2);
  train(20);
  const std::uint32_t serial = host().beat().serial;
  write_request((shared_ / kRequestFile).c_str());
  train(15);
  EXPECT_EQ(host().beat().serial, serial + 1);
  train(60);
  EXPECT_EQ(host().beat().serial, serial + 1);
}

TEST_F(Rounds, OnlyAHostThatWaitsAsksTheOthers) {
  start(1);
  wait(30);
  EXPECT_EQ(request(), 0);
  train(1);
  ranks_[0].thread->wait.kind = WaitKind::call;
  wait(6);
  const std::uint64_t first = request();
  wait(6);
  EXPECT_TRUE(first != 0 && request() != first);
}

TEST_F(Rounds, ANewGroupIsCopiedThoughAllIsWell) {
  start(1);
  train(100);
  ranks_[0].writer().add(CommunicatorEntry{.identity = 2});
  train(1);
  EXPECT_EQ(location_of(0).read().all<CommunicatorEntry>().size(), 2);
}

TEST_F(Rounds, AKilledRankIsSavedWholeByItsNeighbours) {
  start(3);
  train(60);
  ranks_[1].call();
  ranks_[1].kill();
  train(0.25);
  EXPECT_TRUE(has_all_calls_of(1) && has_all_calls_of(2) && condition_of(1).is_final && !condition_of(1).exists);
  EXPECT_NE(request(), 0);
  for (int stall = 0; stall < 3; ++stall) train(2, 2);
  EXPECT_TRUE(has_all_calls_of(1));
}

TEST_F(Rounds, TheLastToEndRemovesTheLiveFolder) {
  start(2);
  for (LiveRank& rank : ranks_) {
    rank.writer().header().state = ProcessState::exited;
    train(0.25);
    rank.kill();
  }
  EXPECT_TRUE(!fs::exists(live_) && has_all_calls_of(0) && has_all_calls_of(1));
  EXPECT_EQ(request(), 0);
}

TEST_F(Rounds, AStoppedRankIsToldFromOneThatRuns) {
  start(2);
  ranks_[1].beats = false;
  train(3);
  EXPECT_TRUE(condition_of(0).beats && condition_of(1).exists && !condition_of(1).beats && has_all_calls_of(1));
}

TEST_F(Rounds, TheFileStaysSmallAndWhatAKilledCopierLeftDoesNoHarm) {
  start(4);
  train(300);
  wait(1);
  const auto size = fs::file_size(files()[0]);
  for (int copy = 0; copy < 40; ++copy) {
    std::ofstream(files()[0], std::ios::app) << std::string(1001, 'x');
    ranks_[0].thread->wait.index = copy + 1;
    wait(60);
    ASSERT_EQ(location_of(0).read().all<ThreadEntry>().at(0).second.wait.index, copy + 1);
    ASSERT_TRUE(has_all_calls_of(3));
  }
  EXPECT_LT(fs::file_size(files()[0]), 3 * size);
}

TEST_F(Rounds, AFileThatIsDeletedOrDamagedComesBack) {
  start(2);
  fs::resize_file(files()[0], 10);
  now_ += kHealthyBeatPeriodNs;
  wait(0.25);
  EXPECT_TRUE(has_all_calls_of(0) && has_all_calls_of(1));
  fs::remove(files()[0]);
  now_ += kHealthyBeatPeriodNs;
  wait(0.25);
  EXPECT_TRUE(has_all_calls_of(0) && has_all_calls_of(1));
}

TEST_F(Rounds, AFileThatCannotBeReadIsNotReplaced) {
  start(2);
  ranks_[1].kill();
  train(1);
  const fs::path file = files()[0];
  const fs::path aside = shared_ / "aside";
  fs::rename(file, aside);
  fs::create_directory(file);  // opening it now fails, as it might while a server fails over
  ranks_[0].call();
  now_ += kHealthyBeatPeriodNs;
  LiveFolder folder(live_.c_str());
  ASSERT_EQ(folder.try_lock(), LiveFolder::Lock::taken);
  const RoundResult result = make_round(folder, shared_.native(), {}, now_);
  EXPECT_EQ(std::pair(result, errno), std::pair(RoundResult::failed, EISDIR));
  folder.unlock();
  fs::remove(file);
  fs::rename(aside, file);
  wait(3);
  EXPECT_TRUE(has_all_calls_of(0) && has_all_calls_of(1));
}

TEST_F(Rounds, CountersShowOtherDigestsAndWhoDoesNotWait) {
  start(3);
  train(70);
  EXPECT_EQ(host().counters().milestones.size(), 1);
  ranks_[0].call();
  ranks_[1].call();
  ranks_[2].call(2);
  for (int second = 0; second < 130; ++second) {
    ranks_[0].communicator->waiting.beats += 5;
    train(1);
  }
  const HostFile::Counters counters = host().counters();
  ASSERT_EQ(counters.milestones.size(), 2);
  EXPECT_EQ(counters.milestones[0].key, counters.milestones[1].key);
  EXPECT_NEAR(counters.shares[location_of(0).slot()], 50, 2);
  EXPECT_EQ(counters.shares[location_of(2).slot()], 0);
}

}  // namespace
}  // namespace whyhang::trace
