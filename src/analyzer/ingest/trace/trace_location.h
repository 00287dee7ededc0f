// Where the trace of one process is: in a file of its own, or in its host's.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "trace/snapshots/host_file_reader.h"

namespace whyhang {

class TraceLocation {
 public:
  TraceLocation() = default;
  TraceLocation(std::filesystem::path file) : own_file_(std::move(file)) {}  // NOLINT(google-explicit-constructor)
  TraceLocation(std::shared_ptr<const trace::HostFile> host, std::size_t slot) : host_(std::move(host)), slot_(slot) {}

  const std::filesystem::path& file() const { return host_ ? host_->path() : own_file_; }
  // As it was when it was listed. Null for a file of its own.
  const trace::HostFile* host() const { return host_.get(); }
  std::size_t slot() const { return slot_; }

  // Both are the same in every listing, and differ between processes. The name is the path of a file of its own.
  std::uint64_t key() const;
  std::filesystem::path name() const;

  // These throw trace::ReadError.
  trace::Header header() const { return host_ ? host_->header(slot_) : trace::read_header(own_file_); }
  // The file that its process has mapped, on its own host. It may be gone.
  std::filesystem::path live_file() const;
  // On that host the live file is read, since it is newer than a snapshot and whole after a SIGKILL.
  std::optional<trace::Trace> read_live_file_behind_snapshot(std::uint64_t wanted_records) const;
  trace::Trace read(std::uint64_t wanted_records = trace::Trace::kAllRecords) const;

 private:
  std::filesystem::path own_file_;
  std::shared_ptr<const trace::HostFile> host_;
  std::size_t slot_ = 0;
};

// Oldest first, except that the processes of a host file stand together.
using JobFiles = std::vector<TraceLocation>;

// All that a file holds. Throws trace::ReadError.
std::vector<TraceLocation> list_traces_in(const std::filesystem::path& file);

// The slot of the process in a later read of its host file. Throws trace::ReadError if that no longer has it.
std::size_t find_again(const TraceLocation& location, const std::optional<trace::HostFile>& later);

}  // namespace whyhang
