// Where a trace lives. A mapped file on a network file system can block or kill the thread that stores into it, so
// there the live file stays on local storage and the folder gets snapshots.
#pragma once

#include <cstdint>
#include <string>

#include "trace/private_files.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// Absolute, and as the setting is now. Empty if it is too long.
std::string trace_directory();
// Makes room for a new file's contents, unless the job would be left short of space. A failure sets errno.
bool allocate(const trace::Descriptor& file, std::uint64_t bytes);

class TraceFile {
 public:
  // Needs the file thread. Throws std::runtime_error with the cause and the remedy. It must never be freed.
  explicit TraceFile(const trace::Header& header);

  const std::string& path() const { return path_; }
  trace::Writer& writer() { return writer_; }
  bool needs_snapshots() const { return live_path_ != path_; }
  // For one thread, which has left the job's descriptors.
  bool write_snapshot() const;
  bool refresh_snapshot_header() const;
  void remove_live_file() const;

 private:
  trace::Writer create(const trace::Header& header) const;
  void note_time_of_filing() const;

  std::string path_;
  std::string live_path_;
  trace::Writer writer_;
};

// Throws std::runtime_error.
void start_snapshots(TraceFile& file);
// For a snapshot of the trace as it is now, which is the last if its state is final. False if the folder does not
// answer within some seconds. It is safe in a signal handler.
bool await_snapshot();

}  // namespace whyhang::interpose
