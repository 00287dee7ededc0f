// What a blocked thread waits for, by the system call that /proc shows for it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "trace/host_entries.h"

namespace whyhang::inspect {

enum class Blocking : std::uint8_t {
  none,
  for_a_time,       // a sleep, or a wait for a lock with a timeout
  on_descriptors,   // until one is ready, or a timeout
  without_timeout,  // any other system call
};

struct SystemWait {
  std::uint32_t system_call = 0;  // its number + 1, or zero for a thread that runs
  Blocking blocking{};
  std::vector<int> descriptors;
  trace::Resource resource{};
  std::string name;  // of the resource
  std::uint32_t holder = 0;
  std::uint64_t futex = 0;
  std::uint64_t stack_pointer = 0;
  std::uint64_t instruction = 0;
};

// A process, as the library sees its own and as attach sees another.
class ProcessView {
 public:
  virtual ~ProcessView() = default;

  virtual std::uint32_t id() const = 0;
  virtual std::string folder() const = 0;  // "/proc/4112"
  virtual void copy(void* to, std::uint64_t from, std::size_t bytes) const = 0;
  virtual std::string read_file(const std::string& path) const = 0;
  virtual bool is_pipe(const std::string& link) const = 0;
  // "10.0.0.2 port 29500", or nothing. `target` is where the descriptor's link points.
  virtual std::string name_peer_of(int socket, const std::string& target) const = 0;
};

// From the text of /proc/PID/task/TID/syscall. Without a view, only the system call is known.
SystemWait describe_system_call(const std::string& text, const ProcessView* process);

// The number after each occurrence of the label.
std::vector<std::uint64_t> numbers_after(std::string_view label, const std::string& text);
// By the text of an `io` file of /proc.
std::uint64_t bytes_moved_in(const std::string& counters);
// The sum of these fields of a `stat` file, as proc(5) numbers them.
std::uint64_t sum_of_fields(const std::string& status, int first, int last);

}  // namespace whyhang::inspect
