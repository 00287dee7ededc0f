// Snapshots are made where malloc must not be called: on threads with descriptors of their own, and in signal handlers.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <memory_resource>
#include <new>
#include <span>
#include <vector>

namespace whyhang::trace {

// Takes from the stack first, then from the kernel, and gives all back at its end. Throws std::bad_alloc.
class Arena {
 public:
  Arena() : memory_(first_.data(), first_.size(), &pages_) {}

  std::pmr::memory_resource* resource() { return &memory_; }
  // Of any content.
  template <typename Element>
  std::span<Element> take(std::size_t count) {
    return {static_cast<Element*>(memory_.allocate((count * sizeof(Element)) + 1, alignof(std::max_align_t))), count};
  }

 private:
  // Not through mmap(), which an allocator may wrap with a lock.
  class Pages : public std::pmr::memory_resource {
    void* do_allocate(std::size_t bytes, std::size_t /*alignment*/) override {
      const long start = syscall(SYS_mmap, nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (start == -1) throw std::bad_alloc();
      return reinterpret_cast<void*>(start);  // NOLINT(performance-no-int-to-ptr)
    }
    void do_deallocate(void* start, std::size_t bytes, std::size_t /*alignment*/) override {
      syscall(SYS_munmap, start, bytes);
    }
    bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
  };

  alignas(std::max_align_t) std::array<std::byte, 8192> first_;
  Pages pages_;
  std::pmr::monotonic_buffer_resource memory_;
};

using Bytes = std::pmr::vector<std::byte>;

inline void append(Bytes& bytes, std::span<const std::byte> more) {
  bytes.insert(bytes.end(), more.begin(), more.end());
}

}  // namespace whyhang::trace
