// Tells the stderr of a running job what is wrong with it, and says nothing twice. A rank that is only waited for may
// be slow, so that earns a notice, and a line when the wait ends.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "analyzer/model/finding.h"

namespace whyhang {

class VerdictPrinter {
 public:
  explicit VerdictPrinter(std::filesystem::path directory) : directory_(std::move(directory)) {}

  // A restart, or the next job of a script, may have a fault of its own.
  void follow_job(const std::filesystem::path& job);
  bool is_news(const Diagnosis& diagnosis) const;
  // For a diagnosis that begins with an error.
  void tell(const Diagnosis& diagnosis);
  void tell_all_clear();
  // Takes each diagnosis in turn. Returns a straggler when it has been one for a while, and once more if its line is
  // found only later.
  const Finding* new_straggler_in(const Diagnosis& diagnosis);
  static void tell_note(const Finding& note);
  // A stall that has been told is then as final as a proof.
  void note_kill() {
    has_told_a_proof_ = true;
    stall_.reset();
  }
  // Once the job has ended.
  void conclude(const Diagnosis& diagnosis);

  bool has_open_notice() const { return stall_.has_value(); }

 private:
  struct Stall {
    std::string gist;
    Ranks awaited;
    std::chrono::steady_clock::time_point since;
  };

  std::filesystem::path directory_;
  std::optional<Stall> stall_;
  bool has_told_a_proof_ = false;
  std::filesystem::path job_;
  std::set<std::string> proofs_of_earlier_jobs_;
  std::string proof_;
  std::map<Ranks, std::chrono::steady_clock::time_point> stragglers_;  // since when
  std::map<Ranks, bool> told_stragglers_;                              // whether with a line
};

}  // namespace whyhang
