#include "core/pinning.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>

namespace emulator {
namespace {

dev_t read_device(std::istream& fields) {
  unsigned major_number = 0;
  unsigned minor_number = 0;
  char colon = 0;
  fields >> major_number >> colon >> minor_number;
  return makedev(major_number, minor_number);
}

// Shared anonymous memory and memfd files live in a tmpfs that is mounted nowhere.
dev_t anonymous_device() {
  struct stat status{};
  const int descriptor = memfd_create("probe", MFD_CLOEXEC);
  fstat(descriptor, &status);
  close(descriptor);
  return status.st_dev;
}

bool is_in_memory(dev_t file_system) {
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream fields(line);
    std::string mount_id;
    std::string parent_id;
    fields >> mount_id >> parent_id;
    if (read_device(fields) == file_system) return line.find(" - tmpfs ") != std::string::npos;
  }
  return file_system == anonymous_device();
}

}  // namespace

bool can_be_pinned(const void* start, size_t bytes) {
  auto next = reinterpret_cast<uintptr_t>(start);
  const uintptr_t end = next + bytes;
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; next < end && std::getline(mappings, line);) {
    std::istringstream fields(line);
    uintptr_t first = 0;
    uintptr_t after = 0;
    char dash = 0;
    std::string permissions;
    std::string offset;
    fields >> std::hex >> first >> dash >> after >> permissions >> offset;
    if (after <= next) continue;
    if (first > next || !permissions.starts_with("rw")) return false;
    if (permissions.ends_with('s') && !is_in_memory(read_device(fields))) return false;
    next = after;
  }
  return next >= end;
}

}  // namespace emulator
