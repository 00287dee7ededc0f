// Packs traces into host files, as the hosts' own rounds would once all their processes have stalled or ended.
#pragma once

#include <algorithm>
#include <span>

#include "support/trace_file.h"
#include "trace/snapshots/host_file_writer.h"

namespace whyhang::testing {

class HostFiles final : trace::TraceSources {
 public:
  HostFiles() = default;
  HostFiles(const HostFiles&) = delete;
  HostFiles& operator=(const HostFiles&) = delete;
  ~HostFiles() {
    for (const std::filesystem::path& path : paths_) unlink(path.c_str());
  }

  // Makes snapshots of these on that host. A process exists unless its trace has an end.
  void save(std::size_t host, std::span<TraceFile* const> traces, std::uint16_t period_ms = 500) {
    static int count = 0;
    while (paths_.size() <= host) {
      paths_.push_back(std::filesystem::temp_directory_path() /
                       ("host" + std::to_string(getpid()) + "x" + std::to_string(++count) + "-1.whyhang"));
    }
    traces_ = traces;
    std::vector<trace::Snapshot> snapshots;
    std::uint64_t time_ns = ~std::uint64_t{0};
    for (TraceFile* file : traces) {
      trace::Header& header = file->header();
      if (header.filed_unix_time_ns == 0) header.filed_unix_time_ns = 1;
      const bool exists = header.state == trace::ProcessState::recording && header.termination.signal == 0;
      snapshots.push_back({snapshots.size(),
                           header.pid,
                           header.started_unix_time_ns,
                           {.exists = exists, .beats = exists, .is_current = exists, .is_final = !exists}});
      if (exists) time_ns = std::min(time_ns, header.heartbeat_ns);
    }
    trace::Arena arena;
    trace::HostFileWriter(paths_[host].c_str(), arena).add_snapshots(*this, snapshots, time_ns, period_ms);
  }

  // A beat that says that all processes of the host have made further calls.
  void move_on(std::size_t host, std::uint64_t time_ns, std::span<const std::byte> counters = {}) {
    trace::Arena arena;
    trace::HostFileWriter file(paths_[host].c_str(), arena);
    std::ranges::fill(file.conditions(), trace::Condition{.exists = true, .beats = true, .has_moved_on = true});
    file.beat(time_ns, 15'000, counters);
  }

  const std::vector<std::filesystem::path>& paths() const { return paths_; }

 private:
  trace::LiveTrace open(std::size_t source) const override { return trace::LiveTrace(traces_[source]->bytes()); }

  std::span<TraceFile* const> traces_;
  std::vector<std::filesystem::path> paths_;
};

}  // namespace whyhang::testing
