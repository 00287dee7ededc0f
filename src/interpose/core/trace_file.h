// Where a trace lives. A mapped file on a network file system can block or kill the thread that stores into it, so
// there the live file stays on local storage and the folder gets snapshots.
#pragma once

#include <climits>
#include <cstdint>
#include <string>

#include "trace/writer.h"

namespace whyhang::interpose {

class TraceFile {
 public:
  // Throws std::runtime_error with the cause and the remedy.
  explicit TraceFile(trace::Header header);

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
  bool writing_snapshot_ = false;
};

}  // namespace whyhang::interpose
