// Cuts a trace down to what says where its process stands: its groups with their counters, what its threads wait for,
// and a call or two on each communicator and channel. That is a few kilobytes, however large the model or the history.
#pragma once

#include <memory_resource>
#include <unordered_map>

#include "trace/snapshots/live_trace.h"

namespace whyhang::trace {

class Summarizer {
 public:
  Summarizer(const Header& header, const Tables& tables, Arena& arena);

  // Each whole record of the history, from the oldest.
  void add(const Record& record);
  void append_summary_to(Bytes& bytes);

  // These hold once the summary is made.
  std::uint64_t state_digest() const { return digest_.value(); }
  bool is_waiting() const { return is_waiting_; }
  bool is_joining() const { return std::ranges::count(waits_, WaitKind::creation, &Wait::kind) != 0; }

 private:
  struct Subject {
    Record last{};
    std::uint64_t first_open_launch = 0;  // as Record::batch counts
  };

  bool is_unfinished(const Record& record) const;
  bool is_awaited(const Record& record) const;
  bool keep(Ref ref);
  void keep_site(Ref ref);
  void keep_state(Ref ref, EntryKind kind);
  void note_what_is_left_out(Ref ref);
  void note_wait(const Wait& wait);
  void note_line(Ref site);

  const Tables& tables_;
  std::pmr::vector<bool> is_kept_;  // by Ref / 8
  std::pmr::vector<const Wait*> waits_;
  std::pmr::unordered_map<Ref, Subject> subjects_;
  std::pmr::vector<Record> records_;
  std::uint64_t records_begun_;
  Hash digest_;
  bool is_waiting_ = false;
};

}  // namespace whyhang::trace
