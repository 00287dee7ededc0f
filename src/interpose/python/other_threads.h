// The Python threads of this process and of its children, as the heartbeat's thread finds them without the GIL.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

namespace whyhang::interpose {

// Memory that has been unmapped reads as zeros, where a plain read would end the job.
struct GuardedMemory {
  static void copy(void* to, const char* from, std::size_t bytes);
};

// While it lives, the guarded memory is fetched a page at a time and each page once, since a system call for each field
// of a frame is dear. It is that of this process, or of the given child.
class ScopedPageCache {
 public:
  ScopedPageCache();
  explicit ScopedPageCache(std::uint32_t child);
  ScopedPageCache(const ScopedPageCache&) = delete;
  ScopedPageCache& operator=(const ScopedPageCache&) = delete;
  ~ScopedPageCache();

  const std::string& page_at(std::uintptr_t address);

 private:
  std::string path_of_child_;
  std::map<std::uintptr_t, std::string> pages_;
};

// Finds out where this Python and this C library keep their threads. With the GIL held.
void learn_thread_list();

// Each PyThreadState, by the kernel's id of its thread. A child has none unless it runs the same Python, and its
// memory must be the guarded one.
std::map<std::uint32_t, const char*> list_python_threads(std::uint32_t process);

// Notes that the program has ended, and which threads Python will wait for. With the GIL held.
void note_python_exit();
bool is_python_exiting();
bool is_awaited_at_exit(std::uint32_t thread);

}  // namespace whyhang::interpose
