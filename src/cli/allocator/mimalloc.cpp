#include <mimalloc-new-delete.h>  // defines those operators
#include <sys/mman.h>

#include <memory>

#include "cli/allocator/allocator.h"

namespace whyhang::cli {

// mimalloc's own option would first take the host's reserved huge pages, which are meant for the job.
void prefer_huge_pages() {
  constexpr std::size_t kBytes = std::size_t{1} << 30;
  constexpr std::size_t kAlignment = std::size_t{64} << 20;  // of its segments, which mimalloc 2.0 takes on trust
  std::size_t space = kBytes + kAlignment;
  void* arena = mmap(nullptr, space, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (arena == MAP_FAILED) return;
  std::align(kAlignment, kBytes, arena, space);
  madvise(arena, kBytes, MADV_HUGEPAGE);
  mi_manage_os_memory(arena, kBytes, /*is_committed=*/true, /*is_large=*/true, /*is_zero=*/true, /*numa_node=*/-1);
}

}  // namespace whyhang::cli
