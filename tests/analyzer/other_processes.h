// What a command runs beside a random program: processes that are not its ranks, and must never be taken for them.
#pragma once

#include "blocking_model.h"

namespace whyhang::testing {

inline constexpr const char* kInvocation = "ours";
inline constexpr std::uint32_t kLauncherPid = 7;
inline constexpr std::uint32_t kFirstRankPid = 100;

// `order` is that in which the folder got the traces.
inline void place_under_launcher(ScriptedRank& process, std::uint32_t pid, std::uint64_t order, std::uint32_t attempt) {
  trace::Header& header = process.file().header();
  header.pid = pid;
  header.parent_pid = kLauncherPid;
  header.attempt = attempt;
  trace::set_text(header.invocation, kInvocation);
  header.filed_unix_time_ns = header.started_unix_time_ns = order * 1000;
}

class OtherProcesses {
 public:
  explicit OtherProcesses(RandomProgram& program)
      : size_(static_cast<int>(program.parts.size())), attempt_(program.traits.has_failed_attempt ? 1 : 0) {
    const Traits& traits = program.traits;
    const int rank = program.between(0, size_ - 1);
    if (traits.has_failed_attempt) add_failed_attempt(rank);
    if (traits.has_twin) add_twin();
    if (traits.has_preparation_script) {
      ScriptedRank& script = add(rank, 2, attempt_);  // after a failed attempt
      script.file().header().has_no_calls = 1;
      script.exit(0);
    }
    if (traits.has_failing_child) {
      ScriptedRank& child = add(rank, kOrderOfRanks + size_, attempt_);
      child.file().header().parent_pid = child.file().header().ancestor_pid = kFirstRankPid + rank;
      child.join(0, 0, 1).call({1, {rank}}, all_reduce()).raise("KeyError").exit(1);
    }
    for (ScriptedRank& process : processes_) files.push_back(process.file().save());
  }

  void place_rank(ScriptedRank& process, int rank, const Traits& traits) const {
    place_under_launcher(process, kFirstRankPid + rank, kOrderOfRanks + rank, attempt_);
    if (traits.has_step_per_rank) trace::set_text(process.file().header().job, "step " + std::to_string(rank));
  }

  std::vector<std::filesystem::path> files;

 private:
  static constexpr std::uint64_t kOrderOfRanks = 10;

  ScriptedRank& add(int rank, std::uint64_t order, std::uint32_t attempt) {
    ScriptedRank& process = processes_.emplace_back(rank, size_, 4);
    place_under_launcher(process, 1000 + processes_.size(), order, attempt);
    return process;
  }

  Group everyone() const {
    Group group{1, std::vector<int>(size_)};
    std::iota(group.ranks.begin(), group.ranks.end(), 0);
    return group;
  }

  void add_failed_attempt(int failed) {
    for (int rank = 0; rank < size_; ++rank) {
      ScriptedRank& process = add(rank, 1, 0).join(kMainStore, rank, size_).call(everyone(), barrier());
      if (rank == failed) {
        process.raise("OSError").exit(1);
      } else {
        process.block_in(everyone(), barrier()).kill({.signal = SIGTERM, .sent_by_parent = 1});
      }
    }
  }

  // Its ranks start in between the program's, from the last.
  void add_twin() {
    for (int rank = 0; rank < size_; ++rank) {
      add(rank, kOrderOfRanks + size_ - 1 - rank, attempt_)
          .join(kMainStore + 2, rank, size_)
          .call(everyone(), all_reduce(9))
          .exit(0);
    }
  }

  int size_;
  std::uint32_t attempt_;
  std::deque<ScriptedRank> processes_;
};

}  // namespace whyhang::testing
