// Whoever wants the hosts' histories writes a new number into one hidden file of the trace folder. Each host looks at
// it with its beats.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <ctime>

#include "trace/hash.h"
#include "trace/private_files.h"

namespace whyhang::trace {

inline constexpr const char* kRequestFile = ".histories-wanted";

// The file is made, and then kept: NFS remembers for a while that a name was missing, but checks a file when it is
// opened.
inline std::uint64_t read_request(const char* path) {
  const FilePlace place(path);
  Descriptor file = place.open(O_RDONLY);
  if (!file && errno == ENOENT) file = place.open(O_RDWR | O_CREAT);
  std::uint64_t request = 0;
  file.read_at(&request, sizeof request);
  return request;
}

inline std::uint64_t write_request(const char* path) {
  timespec now{};
  clock_gettime(CLOCK_REALTIME, &now);
  const std::uint64_t request = Hash().add(now.tv_sec).add(now.tv_nsec).add(getpid()).value();
  FilePlace(path).open(O_WRONLY | O_CREAT).write_at(&request, sizeof request);
  return request;
}

}  // namespace whyhang::trace
