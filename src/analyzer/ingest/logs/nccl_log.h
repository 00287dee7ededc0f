// What NCCL prints under NCCL_DEBUG=INFO with NCCL_DEBUG_SUBSYS=INIT,COLL: every call as it is enqueued.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/ingest/common/observation.h"
#include "analyzer/ingest/io/cursor.h"

namespace whyhang {

// One device of one process. Its rank is not known until all logs have been read.
struct LoggedDevice {
  Observation observation;
  std::uint64_t device = 0;
  std::vector<bool> is_initialised;        // by group
  std::vector<std::uint32_t> call_hashes;  // of the arguments of each logged call, with its buffers
  std::size_t first_line = 0;              // among NCCL's in its file
  std::size_t last_line = 0;
  std::size_t line_of_last_closing = 0;
  bool has_nameless_calls = false;
  bool is_torn = false;    // its file ends within a line
  bool is_folded = false;  // by Ray, which leaves out lines
};

// Reads one file, whose lines may come from any number of processes.
class NcclLog {
 public:
  // Returns whether a new process has taken over a GPU, as after a restart.
  bool add_line(std::string_view line, bool is_folded);
  // `modified` decides between runs.
  std::vector<LoggedDevice> finish(const std::string& origin, std::int64_t modified, bool lacks_its_end);

 private:
  struct Handle {
    std::size_t device = 0;
    std::uint32_t group = 0;
    std::uint32_t children = 0;
  };
  struct LoggedProcess {
    std::map<std::uint64_t, std::size_t> devices;
    std::map<std::string, Handle, std::less<>> handles;  // by address, which is reused
  };

  std::size_t device_of(LoggedProcess& process, std::string_view host, std::uint32_t pid, std::uint64_t number);
  void read_creation(LoggedProcess& process, std::string_view host, std::uint32_t pid, Cursor message);
  void read_call(const Handle& handle, Cursor message);
  bool ends_within_a_call() const;

  std::map<std::pair<std::string, std::uint32_t>, LoggedProcess> processes_;
  std::vector<LoggedDevice> devices_;
  std::set<std::string> gpus_in_use_;  // by host, number and bus
  std::string last_line_;              // if it is short enough to be the start of a call's
  std::size_t lines_ = 0;
  bool has_restarted_ = false;
  bool is_folded_ = false;
};

Account account_of_nccl_logs(std::vector<LoggedDevice> devices, std::vector<Skipped>& skipped);

// For each device of one run, whether it is behind its peers in a way that a lost end would explain.
std::vector<bool> find_logs_cut_short(std::span<const LoggedDevice> devices, std::int32_t world_size);

}  // namespace whyhang
