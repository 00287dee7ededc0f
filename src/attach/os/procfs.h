// What /proc says of this machine's processes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>
#include "attach/os/memory.h"
#include "inspect/activity.h"

namespace whyhang::attach {

using Pid = std::uint32_t;
using Environment = std::map<std::string, std::string, std::less<>>;

// The time since the machine started, as /proc counts it.
std::uint64_t boot_time_ns();
std::uint64_t unix_time_ns();

std::string path_in_proc(Pid process, std::string_view name);
// These are empty if they cannot be read.
std::string read_whole_file(const std::string& path);
std::string read_link(const std::string& path);
std::vector<Pid> list_numbers_in(const std::string& folder);

struct ProcessStatus {
  Pid parent = 0;
  char state = 'X';
  std::uint64_t started_ns = 0;

  bool has_ended() const { return state == 'X' || state == 'Z'; }
  bool is_stopped() const { return state == 'T' || state == 't'; }
};
ProcessStatus read_status(Pid process);

class ProcessTable {
 public:
  ProcessTable();

  const std::map<Pid, ProcessStatus>& all() const { return processes_; }
  // Parents come before their children.
  std::vector<Pid> descendants_of(Pid process) const;

 private:
  std::map<Pid, ProcessStatus> processes_;
  std::multimap<Pid, Pid> children_;
};

std::string name_of_process(Pid process);
std::uint32_t user_of(Pid process);
// As it was when the program started.
Environment read_environment(Pid process);
// The threads, by the ids that they have in the process's own namespace.
std::map<Pid, Pid> list_threads(Pid process);
bool shares_namespace(Pid process, std::string_view kind);

struct TcpSocket {
  std::string link;  // "socket:[81234]"
  std::string local_host;
  std::uint16_t local_port = 0;
  std::string peer_host;
  std::uint16_t peer_port = 0;
};
// Those of its whole network namespace.
std::vector<TcpSocket> list_tcp_sockets(Pid process);
bool has_open(Pid process, const std::string& target, bool for_reading);

class OtherProcess : public inspect::ProcessView, public inspect::TaskCounters {
 public:
  OtherProcess(Pid process, Memory& memory) : process_(process), memory_(memory) {}

  inspect::SystemWait wait_of(Pid thread) const;

  std::uint32_t id() const override { return process_; }
  std::string folder() const override { return "/proc/" + std::to_string(process_); }
  void copy(void* to, std::uint64_t from, std::size_t bytes) const override { memory_.copy(to, from, bytes); }
  std::string read_file(const std::string& path) const override { return read_whole_file(path); }
  bool is_pipe(const std::string& link) const override;
  std::string name_peer_of(int socket, const std::string& target) const override;

  std::string name_of_thread(Pid thread) const override;
  std::uint64_t processor_ns(Pid task, bool is_thread) const override;
  std::uint64_t bytes_moved(Pid task, bool is_thread) const override;
  bool has_traffic(const inspect::SystemWait& wait, std::uint64_t within_ns) const override;

 private:
  std::string read_about(Pid task, bool is_thread, std::string_view name) const;

  Pid process_;
  Memory& memory_;
};

}  // namespace whyhang::attach
