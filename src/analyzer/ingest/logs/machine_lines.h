// What kernels, schedulers, CUDA and NCCL's transports print when a machine fails, and the lines that say which rank,
// GPU and address is on which host.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/ingest/io/cursor.h"
#include "analyzer/model/machine_event.h"

namespace whyhang {

// Seconds on the clock of the log, which has no year or zone.
using LogTime = std::int64_t;

struct LoggedEvent {
  MachineEvent event;
  std::string origin;  // the file, whose name may hold the host's
  std::optional<LogTime> time;
  bool is_from_kernel = false;
  std::size_t position = 0;  // how many of PyTorch's statements came before it
};

struct LoggedRank {
  GlobalRank rank{};
  std::int32_t group_size = 0;  // it is the global rank only if this is the job's size; zero if it is known to be
  std::string host;
  std::uint32_t pid = 0;
  std::string bus;
};

struct MachineLog {
  std::vector<LoggedEvent> events;
  std::vector<LoggedRank> ranks;
  std::map<std::string, std::string> hosts_by_address;
  std::map<std::string, std::string> nodes_by_pod;
};

// Of dmesg, a journal or syslog.
std::optional<LoggedEvent> kernel_event_in(Cursor line);

// Reads one file.
class MachineLines {
 public:
  void add_line(Cursor line, std::size_t position);
  MachineLog finish(const std::string& origin);

 private:
  std::optional<MachineEvent> read_nccl(Cursor line);
  std::optional<MachineEvent> read_kubernetes(Cursor line);

  MachineLog log_;
  std::map<std::string, LoggedEvent> events_;  // the latest of those that are alike
  std::map<std::pair<std::string, std::uint32_t>, LoggedRank> processes_;
  std::map<GlobalRank, std::string> pods_;
  std::string described_pod_;
};

}  // namespace whyhang
