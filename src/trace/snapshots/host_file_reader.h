// A host file as it stood at one beat. Its summaries and histories are read only on demand, and no file stays open.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "trace/reader.h"
#include "trace/snapshots/host_file.h"

namespace whyhang::trace {

// Everything here throws ReadError.
class HostFile {
 public:
  // None if it is a single trace. What an `earlier` read of the file has, and still holds, is not read again.
  static std::optional<HostFile> read(const File& file, const HostFile* earlier = nullptr);

  const std::filesystem::path& path() const { return directory_->path; }
  const Beat& beat() const { return beat_; }
  std::uint64_t modified_unix_time() const { return modified_; }

  struct Counters {
    std::uint16_t minute = 0;  // zero if the file has none
    std::vector<Milestone> milestones;
    std::vector<std::uint8_t> shares;  // by slot
  };
  const Counters& counters() const { return counters_; }

  std::size_t size() const { return conditions_.size(); }
  Condition condition(std::size_t slot) const { return conditions_[slot]; }
  const ListedProcess& process(std::size_t slot) const { return directory_->processes[slot]; }
  std::optional<std::size_t> slot_of(const ListedProcess& process) const;
  // That of the snapshot, with what the beat adds to it.
  Header header(std::size_t slot) const;
  // For how long the process had gone on since its snapshot, at the most.
  std::uint64_t outdated_ns(std::size_t slot) const;

  // `file` is what this was read from, and has not been closed since.
  Trace history(const File& file, std::size_t slot, std::uint64_t wanted_records = Trace::kAllRecords) const;
  std::vector<std::byte> read_summaries(const File& file) const;
  Trace summary(std::span<const std::byte> summaries, std::size_t slot) const;

 private:
  struct Directory {
    std::filesystem::path path;
    std::vector<std::byte> bytes;
    std::vector<ListedProcess> processes;
  };

  void read_directory(const File& file);
  void read_counters(std::span<const std::byte> bytes);

  Beat beat_{};
  std::uint64_t modified_ = 0;
  std::vector<Condition> conditions_;
  Counters counters_;
  std::shared_ptr<const Directory> directory_;
};

// Opens it, and calls `read(file, host_file)` with the file as it is now. Its host may be writing, so what fails is
// tried again.
template <typename Read>
auto with_latest_host_file(const std::filesystem::path& path, const HostFile* earlier, const Read& read) {
  constexpr int kTries = 4;
  for (int tries = 1;; ++tries) {
    try {
      const File file(path);
      return read(file, HostFile::read(file, earlier));
    } catch (const ReadError&) {
      if (tries == kTries) throw;
    }
  }
}

}  // namespace whyhang::trace
