#include "attach/os/memory.h"

#include <sys/uio.h>
#include <algorithm>
#include <cerrno>
#include <cstring>

namespace whyhang::attach {
namespace {

// Unlike /proc/PID/mem, this never reaches into a device's memory.
bool read_from_process(std::uint32_t process, void* to, Address from, std::size_t bytes) {
  const iovec here{to, bytes};
  const iovec there{reinterpret_cast<void*>(from), bytes};
  return process_vm_readv(static_cast<pid_t>(process), &here, 1, &there, 1, 0) >= 0;
}

}  // namespace

std::string Memory::bytes(Address from, std::size_t count) {
  spend(count);
  std::string copied(count, '\0');
  copy(copied.data(), from, count);
  return copied;
}

std::string Memory::c_string(Address from) {
  constexpr std::size_t kLongestName = 160;
  const std::string text = bytes(from, kLongestName);
  return text.substr(0, text.find('\0'));
}

ProcessMemory::ProcessMemory(std::uint32_t process) : Memory(std::uint64_t{1} << 30U), process_(process) {}

void ProcessMemory::fetch(void* to, Address from, std::size_t bytes) {
  constexpr std::size_t kMaxPages = 1 << 14;
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t within = (from + done) % kPageBytes;
    const std::size_t part = std::min(bytes - done, kPageBytes - within);
    if (pages_.size() == kMaxPages) pages_.clear();
    const auto [page, is_new] = pages_.try_emplace(from + done - within);
    if (is_new) {
      spend(kPageBytes);
      read_from_process(process_, page->second.data(), page->first, kPageBytes);
    }
    std::memcpy(static_cast<char*>(to) + done, &page->second[within], part);
    done += part;
  }
}

// The kernel checks the permission before the address.
int try_to_read(std::uint32_t process) {
  char byte = 0;
  return read_from_process(process, &byte, 0, 1) || errno == EFAULT ? 0 : errno;
}

}  // namespace whyhang::attach
