// The library's own operator new, which the job does not see. When the job's allocator has nothing left, this draws on
// a reserve, so that no hook fails halfway. Recording stops long before the reserve runs out.
#include <sched.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <utility>

#include "interpose/recorder/recorder.h"

namespace whyhang::interpose {
namespace {

constexpr std::size_t kReserveBytes = 8 << 20;
constexpr std::size_t kBytesForRecording = kReserveBytes / 4;

// Each size is a power of two, and a freed block serves only its own size again. Nothing of ours needs more alignment.
struct alignas(trace::Header) Block {
  Block* next_free;
  std::size_t size_class;
};

struct Reserve {
  std::array<Block, kReserveBytes / sizeof(Block)> memory;
  std::array<Block*, std::bit_width(kReserveBytes) + 1> free;
  std::size_t used;
  pid_t locked_by;
} reserve;

// A forked child takes the lock over from its parent.
class ReserveLock {
 public:
  ReserveLock() {
    const pid_t own = getpid();
    for (pid_t holder = 0; !trace::compare_exchange(reserve.locked_by, holder, own); sched_yield()) {
      if (holder == own) holder = 0;
    }
  }
  ReserveLock(const ReserveLock&) = delete;
  ReserveLock& operator=(const ReserveLock&) = delete;
  ~ReserveLock() { trace::store(reserve.locked_by, 0); }
};

Block* take_block(std::size_t bytes) {
  if (bytes >= kReserveBytes) return nullptr;
  const std::size_t size_class = std::bit_width(bytes + sizeof(Block) - 1);
  const std::size_t size = std::size_t{1} << size_class;
  const ReserveLock lock;
  if (Block* block = reserve.free[size_class]) return std::exchange(reserve.free[size_class], block->next_free);
  if (reserve.used + size > kReserveBytes) return nullptr;
  Block* block = &reserve.memory[trace::fetch_add(reserve.used, size) / sizeof(Block)];
  block->size_class = size_class;
  return block;
}

[[gnu::cold]] void* draw_on_reserve(std::size_t bytes) {
  Block* block = take_block(bytes);
  if (block == nullptr) throw std::bad_alloc();  // whoever asks for megabytes catches this
  if (trace::load(reserve.used) > kBytesForRecording && recorder() != nullptr) stop_recording("memory has run out");
  return block + 1;
}

bool return_to_reserve(void* memory) {
  const auto offset =
      reinterpret_cast<std::uintptr_t>(memory) - reinterpret_cast<std::uintptr_t>(reserve.memory.data());
  if (offset >= kReserveBytes) return false;
  Block* block = &reserve.memory[(offset / sizeof(Block)) - 1];
  const ReserveLock lock;
  block->next_free = std::exchange(reserve.free[block->size_class], block);
  return true;
}

}  // namespace
}  // namespace whyhang::interpose

void* operator new(std::size_t bytes) {
  const int error = errno;
  const std::size_t asked = bytes == 0 ? 1 : bytes;
  void* memory = std::malloc(asked);
  errno = error;
  return memory != nullptr ? memory : whyhang::interpose::draw_on_reserve(asked);
}

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  const int error = errno;
  void* memory = nullptr;
  const bool has_memory = posix_memalign(&memory, static_cast<std::size_t>(alignment), bytes) == 0;
  errno = error;
  return has_memory ? memory : whyhang::interpose::draw_on_reserve(bytes);
}

void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return std::malloc(bytes == 0 ? 1 : bytes); }

void operator delete(void* memory) noexcept {
  if (!whyhang::interpose::return_to_reserve(memory)) std::free(memory);
}

void operator delete(void* memory, std::size_t) noexcept { operator delete(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { operator delete(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { operator delete(memory); }
