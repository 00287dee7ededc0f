// The processes of a host that record into one trace folder keep their live traces in one local folder. They take turns
// at copying all of them, under a lock on a small file there that also holds what the next one needs to know.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "trace/format.h"
#include "trace/private_files.h"
#include "trace/settings.h"

namespace whyhang::trace {

struct HostState {
  char file_name[128];  // of the host file
  std::uint64_t round_ns;
  std::uint64_t retry_ns;  // after a failure to write
  std::uint64_t beat_ns;
  std::uint64_t counters_ns;
  std::uint64_t request;  // the latest that was answered
  std::uint64_t request_read_ns;
  std::uint64_t request_seen_ns;
  std::uint64_t trouble_ns;  // when a process last stalled or failed, or another host asked
  std::uint32_t live_traces;
  std::uint16_t period_ms;
  std::uint16_t minute;
  bool owes_answer;
};

inline constexpr Setting kTemporarySetting{"TMPDIR", "/tmp"};
inline constexpr const char* kFolderInMemory = "/dev/shm";  // where that is no local folder

// Within one of those two.
std::string name_live_folder(std::string_view trace_folder, std::string_view host);
// False if it cannot be made, or is not this user's alone.
bool make_live_folder(const char* path);

class LiveFolder {
 public:
  explicit LiveFolder(const char* path) : path_(path) {}
  LiveFolder(const LiveFolder&) = delete;
  LiveFolder& operator=(const LiveFolder&) = delete;

  const char* path() const { return path_; }
  // For listing, from the start. None if it is gone or is not this user's.
  Descriptor open() const;

  enum class Lock : std::uint8_t { taken, busy, lost };
  Lock try_lock();
  // For up to a second.
  Lock lock_soon();
  void unlock() const;
  // All zeros if there is none. A state that was read without the lock may be torn.
  HostState read_state();
  void write_state(const HostState& state) const;
  // With the lock, once it has no live trace.
  void remove() const;

 private:
  const char* path_;
  Descriptor state_;
};

}  // namespace whyhang::trace
