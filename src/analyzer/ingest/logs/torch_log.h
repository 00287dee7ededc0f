// What PyTorch and the launchers print at a hang or a crash: the watchdog's lines, DDP's errors, and tracebacks.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/ingest/io/cursor.h"
#include "analyzer/ingest/logs/launcher_lines.h"
#include "analyzer/ingest/logs/log_statement.h"
#include "analyzer/ingest/logs/tracebacks.h"

namespace whyhang {

// Reads one file, whose lines may come from any number of ranks and runs.
class TorchLog {
 public:
  // A folded line stands for those of other ranks too, which differ from it in their numbers.
  void add_line(std::string_view line, bool is_folded);
  // Another tool's line has shown that the job started anew.
  void note_restart();
  LoggedRun finish(const std::string& origin);

 private:
  void add_message(std::string_view text, std::optional<std::int32_t> rank);
  void read_message(std::string_view text, std::optional<std::int32_t> rank);
  bool read_watchdog(Cursor text, std::optional<std::int32_t> rank);
  bool read_device_error(Cursor text, std::optional<std::int32_t> rank);
  bool read_nameless_timeout(Cursor text, std::optional<std::int32_t> rank);
  bool read_debug_checks(Cursor text, std::optional<std::int32_t> rank);
  bool read_ddp_error(Cursor text, std::optional<std::int32_t> rank);
  bool read_stack_of_failed_call(Cursor text, std::optional<std::int32_t> rank);
  void add_exception(LoggedException exception, std::int32_t rank);
  void add_fingerprint(Cursor text, bool is_secondhand);
  std::vector<SeenFrame> frames_of_last_exception(std::int32_t rank) const;
  ReportedFault& add_fault(ReportedFaultKind kind, std::int32_t rank);
  void note_ranks(std::optional<std::int32_t> count);
  LogTime advance_clock(LogTime time);

  LogStatements statements_;
  std::vector<std::size_t> part_starts_{0};  // the clock goes back where one file was appended to another
  Tracebacks tracebacks_;
  LauncherLines launcher_;
  MachineLines machines_;
  std::map<std::int32_t, std::size_t> last_exceptions_;  // among the statements
  std::optional<std::size_t> awaiting_frames_;
  std::size_t first_without_deadline_ = 0;
  std::optional<std::size_t> last_folded_;
  std::int32_t world_size_ = 0;  // by the lines since the last statement
  std::optional<LogTime> clock_;
  LogTime latest_time_ = 0;
  bool is_in_folded_line_ = false;
};

}  // namespace whyhang
