// PROGRAMS sets how many programs each property is tried on, and FIRST_SEED where they start.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "other_processes.h"
#include "support/host_files.h"

namespace whyhang::testing {
namespace {

constexpr std::uint32_t kWholeHistory = 128;
constexpr std::uint32_t kShortHistory = 4;
constexpr Seconds kStallTimeout = 60;

std::vector<std::uint32_t> seeds() {
  const auto number = [](const char* variable, int fallback) {
    return std::getenv(variable) == nullptr ? fallback : std::stoi(std::getenv(variable));
  };
  std::vector<std::uint32_t> all(number("PROGRAMS", 1000));
  std::iota(all.begin(), all.end(), number("FIRST_SEED", 1));
  return all;
}

class Trial {
 public:
  Trial(std::uint32_t seed, std::uint32_t history) : program(seed), model_(program, history), others_(program) {
    for (int rank = 0; rank < size(); ++rank) others_.place_rank(model_[rank], rank, program.traits);
  }

  // Between any two ranks' reads the job takes up to that many moves.
  Diagnosis read_twice(int moves, const std::set<int>& lost = {}) {
    TraceWatcher watcher;
    std::vector<Job> jobs;
    for (int read = 0; read < 2; ++read) {
      std::vector<std::filesystem::path> files = others_.files;
      for (int rank = 0; rank < size(); ++rank) {
        run(program.between(0, moves));
        model_[rank].beat();
        if (!lost.contains(rank)) files.push_back(model_[rank].file().save());
      }
      jobs.clear();
      for (const JobFiles& job : sort_trace_files(files, kInvocation).jobs) jobs.push_back(watcher.read(job));
    }
    return diagnose(jobs, kStallTimeout);
  }

  // As a wide job is read: from host files, with only the histories of those whom the summaries blame.
  Diagnosis read_from_summaries() {
    constexpr int kRanksOfAHost = 3;
    HostFiles hosts;
    TraceWatcher watcher(TraceOpener::Memory::unchanged_parts, 0);
    TraceFiles files;
    Diagnosis diagnosis;
    for (int read = 0; read < 3; ++read) {
      for (int first = 0; first < size(); first += kRanksOfAHost) {
        std::vector<TraceFile*> traces;
        for (int rank = first; rank < std::min(size(), first + kRanksOfAHost); ++rank) {
          model_[rank].beat();
          traces.push_back(&model_[rank].file());
        }
        hosts.save(first / kRanksOfAHost, traces);
      }
      std::vector<std::filesystem::path> paths = others_.files;
      paths.insert(paths.end(), hosts.paths().begin(), hosts.paths().end());
      files = sort_trace_files(paths, kInvocation, files);
      std::vector<Job> jobs;
      jobs.reserve(files.jobs.size());
      for (const JobFiles& job : files.jobs) jobs.push_back(watcher.read(job));
      diagnosis = diagnose(jobs, kStallTimeout);
      watcher.want_histories_behind(diagnosis.findings, jobs, files.jobs);
    }
    return diagnosis;
  }

  void run(int moves) {
    while (moves-- > 0 && model_.move()) {
    }
  }

  // Returns whether it hangs.
  bool run_to_the_end() {
    run(std::numeric_limits<int>::max());
    bool hangs = false;
    for (int rank = 0; rank < size(); ++rank) {
      if (!model_.has_ended(rank)) model_[rank].idle(static_cast<std::uint64_t>(2 * kStallTimeout));
      hangs = hangs || !model_.has_ended(rank);
    }
    return hangs;
  }

  int size() const { return static_cast<int>(program.parts.size()); }

  RandomProgram program;

 private:
  BlockingModel model_;
  OtherProcesses others_;
};

// A caught timeout and a failed attempt each earn a warning.
std::vector<Finding> alarms_in(Diagnosis diagnosis, const Traits& traits) {
  std::erase_if(diagnosis.findings, [&](const Finding& finding) {
    const bool is_earned =
        (traits.catches_timeouts && finding.code == Code::collective_missing && finding.culprit_ranks.empty()) ||
        (traits.has_failed_attempt && finding.code == Code::rank_failed);
    return finding.severity == Severity::note || (finding.severity == Severity::warning && is_earned);
  });
  return diagnosis.findings;
}

std::string describe(std::uint32_t seed, const RandomProgram& program, const std::vector<Finding>& alarms) {
  std::string text = fmt::format("seed {}: fault {} on rank {} of {}", seed, static_cast<int>(program.fault),
                                 program.culprit, program.parts.size());
  for (const Finding& alarm : alarms)
    text += fmt::format("\n  {} [{}] {}", name_of(alarm.code), ranges_of(alarm.culprit_ranks), alarm.summary);
  return text;
}

// A tie must hold the culprit too.
bool blames_no_innocent(const RandomProgram& program, const std::vector<Finding>& alarms) {
  return std::ranges::all_of(alarms, [&](const Finding& alarm) {
    const Ranks& ranks = alarm.culprit_ranks;
    const bool has_culprit = program.fault != Fault::link && ranks.contains(GlobalRank{program.culprit});
    return program.fault != Fault::none && (ranks.empty() || (has_culprit && (ranks.size() == 1 || alarm.is_tie)));
  });
}

Code code_of(Fault fault) {
  constexpr std::array kCodes{Code::collective_mismatch, Code::collective_order, Code::p2p_deadlock,
                              Code::collective_missing,  Code::rank_died,        Code::rank_failed,
                              Code::rank_stuck,          Code::device_stall,     Code::transport_stall,
                              Code::collective_mismatch};
  return kCodes.at(static_cast<std::size_t>(fault) - 1);
}

TEST(Property, WholeTracesGiveTheFaultAndItsRank) {
  int faults = 0;
  int right = 0;
  int ties = 0;
  for (const std::uint32_t seed : seeds()) {
    Trial trial(seed, kWholeHistory);
    const bool hangs = trial.run_to_the_end();
    const RandomProgram& program = trial.program;
    const Diagnosis diagnosis = trial.read_twice(0);
    const std::vector<Finding> alarms = alarms_in(diagnosis, program.traits);
    EXPECT_TRUE(blames_no_innocent(program, alarms)) << describe(seed, program, alarms);
    ASSERT_FALSE(program.fault == Fault::none &&
                 (hangs || (diagnosis.verdict != Verdict::healthy && diagnosis.verdict != Verdict::hazard)))
        << seed;
    EXPECT_FALSE(hangs && alarms.empty()) << describe(seed, program, alarms);
    // Another order is harmless where no other rank depends on it.
    if (program.fault == Fault::none || (!hangs && alarms.empty() && program.fault == Fault::order)) continue;
    ++faults;
    const bool is_right =
        !alarms.empty() && alarms.front().code == code_of(program.fault) &&
        (program.fault == Fault::link || alarms.front().culprit_ranks.contains(GlobalRank{program.culprit}));
    if (!is_right) fmt::print("missed {}\n", describe(seed, program, alarms));
    right += is_right ? 1 : 0;
    ties += is_right && alarms.front().is_tie ? 1 : 0;
  }
  fmt::print("{} programs, {} with a fault: {} right, {} of those in a tie\n", seeds().size(), faults, right, ties);
  EXPECT_GE(right * 100, faults * 99);
}

TEST(Property, RanksOutsideACycleAreNotBlamedForIt) {
  for (const std::uint32_t seed : {1794U, 3584U, 4275U, 6652U, 7023U, 7817U, 8210U}) {
    Trial trial(seed, kWholeHistory);
    trial.run_to_the_end();
    const std::vector<Finding> alarms = alarms_in(trial.read_twice(0), trial.program.traits);
    EXPECT_TRUE(!alarms.empty() && blames_no_innocent(trial.program, alarms)) << describe(seed, trial.program, alarms);
  }
}

TEST(Property, SummariesLeadToTheSameRanks) {
  int faults = 0;
  int same = 0;
  const auto blame_in = [](const std::vector<Finding>& alarms) {
    return alarms.empty() ? ""
                          : fmt::format("{} {}", name_of(alarms.front().code), ranges_of(alarms.front().culprit_ranks));
  };
  for (const std::uint32_t seed : seeds()) {
    Trial trial(seed, kWholeHistory);
    const bool hangs = trial.run_to_the_end();
    const std::vector<Finding> whole = alarms_in(trial.read_twice(0), trial.program.traits);
    const std::vector<Finding> alarms = alarms_in(trial.read_from_summaries(), trial.program.traits);
    EXPECT_TRUE(blames_no_innocent(trial.program, alarms)) << describe(seed, trial.program, alarms);
    EXPECT_FALSE(hangs && alarms.empty()) << describe(seed, trial.program, whole);
    if (whole.empty()) continue;
    ++faults;
    same += blame_in(alarms) == blame_in(whole) ? 1 : 0;
    if (blame_in(alarms) != blame_in(whole))
      fmt::print("not {}, {}\n", blame_in(whole), describe(seed, trial.program, alarms));
  }
  fmt::print("{} of {} faults get the same code and ranks\n", same, faults);
  EXPECT_GE(same * 100, faults * 99);
}

TEST(Property, RanksThatAreReadAtDifferentMomentsRaiseNoFalseAlarm) {
  for (const std::uint32_t seed : seeds()) {
    Trial trial(seed, seed % 2 == 0 ? kWholeHistory : kShortHistory);
    for (int look = 0; look < 2; ++look) {
      trial.run(trial.program.between(0, 20 * trial.size()));
      const std::vector<Finding> alarms =
          alarms_in(trial.read_twice(trial.program.between(0, 6)), trial.program.traits);
      EXPECT_TRUE(blames_no_innocent(trial.program, alarms)) << describe(seed, trial.program, alarms);
    }
  }
}

TEST(Property, LostFilesAndShortHistoriesOnlyWeakenTheAnswer) {
  for (const std::uint32_t seed : seeds()) {
    Trial trial(seed, seed % 3 == 0 ? kWholeHistory : kShortHistory);
    trial.run_to_the_end();
    std::set<int> lost;
    for (int count = seed % 3 == 1 ? 0 : trial.program.between(1, trial.size() / 2); count > 0; --count)
      lost.insert(trial.program.between(0, trial.size() - 1));
    const std::vector<Finding> alarms = alarms_in(trial.read_twice(0, lost), trial.program.traits);
    EXPECT_TRUE(blames_no_innocent(trial.program, alarms)) << describe(seed, trial.program, alarms);
  }
}

}  // namespace
}  // namespace whyhang::testing
