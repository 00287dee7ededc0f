// Where a trace lives. A mapped file on a network file system can block or kill the thread that stores into it, so
// there the live file stays on local storage and the folder gets snapshots.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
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

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the constructor sets it or throws
  trace::Writer& writer() { return *writer_; }
  std::span<std::byte> mapping() const { return mapping_; }
  const std::string& folder() const { return folder_; }
  const std::string& live_path() const { return live_path_; }
  // Empty unless it has a place among the other live traces of its host.
  const std::string& live_folder() const { return live_folder_; }
  bool needs_snapshots() const { return needs_snapshots_; }

  // Has another thread call `make`, which sets errno if it fails. Throws like the constructor.
  void make_first_snapshot(const std::function<bool()>& make) const;
  // For a thread that has left the job's descriptors.
  void remove_live_file() const;

 private:
  // Returns an errno.
  int create(const trace::Header& header);
  void note_time_of_filing();

  std::string folder_;
  std::string live_folder_;
  std::string live_path_;
  std::span<std::byte> mapping_;
  std::optional<trace::Writer> writer_;
  bool needs_snapshots_ = false;
};

}  // namespace whyhang::interpose
