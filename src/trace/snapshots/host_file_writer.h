// Brings a host file up to date. One that is killed at any point leaves the file as it was. Callers take turns, and
// nothing here calls malloc.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "trace/snapshots/live_trace.h"

namespace whyhang::trace {

// A snapshot that is to be made.
struct Snapshot {
  std::size_t source;  // for the caller to open it by
  std::uint32_t pid;
  std::uint64_t started_unix_time_ns;
  Condition condition;  // once it is made

  // What was made. A trace that is being swept or is damaged keeps its earlier snapshot.
  bool is_made = false;
  bool is_waiting = false;
  std::uint16_t slot = 0;
  std::uint64_t records_begun = 0;
  std::uint64_t fingerprint = 0;
};

class TraceSources {
 public:
  virtual LiveTrace open(std::size_t source) const = 0;

 protected:
  ~TraceSources() = default;
};

class HostFileWriter {
 public:
  // A file that is missing or damaged counts as empty. The path must outlive this.
  HostFileWriter(const char* path, Arena& arena);

  // Why it could not be read so far, or zero. It may then hold what must not be lost, so nothing is to be written.
  int error() const { return error_; }
  // By slot, as the next beat will have them.
  std::span<Condition> conditions() { return conditions_; }

  // These write a beat. If they fail, errno says why.
  bool beat(std::uint64_t time_ns, std::uint16_t period_ms, std::span<const std::byte> counters = {});
  bool add_snapshots(const TraceSources& sources, std::span<Snapshot> snapshots, std::uint64_t time_ns,
                     std::uint16_t period_ms);
  bool set_termination(std::size_t slot, Termination termination);

  // Empty if they cannot be read.
  std::span<const ListedProcess> processes();

 private:
  class Appender;

  bool write_beat(const Descriptor& file, std::span<const std::byte> counters, bool with_head);

  Arena& arena_;
  FilePlace place_;
  Descriptor file_;
  int error_ = 0;
  Beat beat_{};
  std::pmr::vector<Condition> conditions_;
  std::pmr::vector<ListedProcess> processes_;
  std::span<std::byte> listed_;  // the directory and the summaries
};

}  // namespace whyhang::trace
