// What NCCL prints under NCCL_DEBUG=INFO with NCCL_DEBUG_SUBSYS=INIT,COLL: every call as it is enqueued.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/ingest/cursor.h"
#include "analyzer/ingest/testimony.h"

namespace whyhang {

// One device of one process. Its rank is not known until all logs have been read.
struct LoggedDevice {
  Testimony testimony;
  std::uint64_t device = 0;
  std::vector<bool> is_initialised;  // by group
  bool has_nameless_calls = false;
};

// Reads one file, whose lines may come from any number of processes.
class NcclLog {
 public:
  void add_line(std::string_view line);
  // `modified` decides between runs.
  std::vector<LoggedDevice> finish(const std::string& origin, std::int64_t modified);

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

  std::map<std::pair<std::string, std::uint32_t>, LoggedProcess> processes_;
  std::vector<LoggedDevice> devices_;
};

Account account_of_nccl_logs(std::vector<LoggedDevice> devices, std::vector<Skipped>& skipped);

}  // namespace whyhang
