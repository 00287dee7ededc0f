// Where a trace lives. A mapped file on a network file system can block or kill the thread that stores into it, so
// there the live file stays on local storage and the folder gets snapshots.
#pragma once

#include <climits>
#include <cstdint>
#include <string>

#include "interpose/core/spin_lock.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// Returns its absolute path.
std::string make_trace_directory();
// Writing a larger file would end the job with SIGXFSZ.
bool fits_file_size_limit(std::uint64_t bytes);

class TraceFile {
 public:
  // Throws std::runtime_error with the cause and the remedy.
  explicit TraceFile(const trace::Header& header);

  trace::Writer& writer() { return writer_; }
  bool needs_snapshots() const { return live_path_ != path_; }
  // These three allocate nothing, since the last may run in a signal handler.
  bool write_snapshot();
  void refresh_snapshot_header() const;
  void finish();

 private:
  std::string path_;
  std::string live_path_;
  std::string snapshot_draft_path_;
  trace::Writer writer_;
  SpinLock snapshot_lock_{};
};

}  // namespace whyhang::interpose
