#include "real_nccl/proxies.h"

#include <pthread.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <map>
#include <thread>
#include <vector>

#include "core/device.h"
#include "core/launch.h"
#include "core/memory.h"
#include "real_nccl/switches.h"

namespace emulator {
namespace {

using namespace std::chrono_literals;

constexpr size_t kPageBytes = 4096;
constexpr size_t kSlots = 8;
constexpr int64_t kEmptySlot = -1;

// The two pages of pinned memory that a network connection shares with NCCL's kernels.
struct SharedPages {
  alignas(kPageBytes) std::atomic<int64_t> steps_consumed;
  alignas(kPageBytes) std::atomic<int64_t> steps_produced;
  alignas(128) std::array<std::atomic<int64_t>, 32> slots;  // three or four words each, by NCCL's version
};

struct Fifo {
  SharedPages* pages = nullptr;
  std::vector<std::atomic<int64_t>*> marks;

  void serve() const {
    pages->steps_consumed = pages->steps_produced = std::numeric_limits<int64_t>::max();
    for (std::atomic<int64_t>* mark : marks) {
      int64_t empty = kEmptySlot;
      mark->compare_exchange_strong(empty, 0);
    }
  }
};

// NCCL puts it before or after the connection's buffers, and marks one or two words of each slot as empty.
Fifo find_fifo(const Allocation& memory) {
  if (memory.bytes < sizeof(SharedPages) || memory.bytes % kPageBytes != 0) return {};
  for (const size_t offset : {size_t{0}, memory.bytes - sizeof(SharedPages)}) {
    Fifo fifo{reinterpret_cast<SharedPages*>(memory.backing + offset)};
    for (std::atomic<int64_t>& word : fifo.pages->slots) {
      if (word == kEmptySlot) fifo.marks.push_back(&word);
    }
    if (fifo.marks.size() == kSlots || fifo.marks.size() == 2 * kSlots) return fifo;
  }
  return {};
}

void serve_for_ever() {
  pthread_setname_np(pthread_self(), "emulated_fifos");
  for (std::map<uint64_t, Fifo> by_serial;; std::this_thread::sleep_for(1ms)) {
    if (switches::kNcclKernelsStarve.is_on()) continue;
    visit_allocations([&](const Allocation& memory) {
      if (memory.kind != MemoryKind::kPinnedHost || device(memory.device).is_full) return;
      Fifo& fifo = by_serial[memory.serial];
      if (fifo.pages == nullptr) fifo = find_fifo(memory);
      if (fifo.pages != nullptr) fifo.serve();
    });
  }
}

std::string first_line_of(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

// A proxy spins while it has an operation, and otherwise sleeps on a futex. NCCL_SET_THREAD_NAME gives it its name.
bool is_a_proxy_at_work() {
  return std::ranges::any_of(std::filesystem::directory_iterator("/proc/self/task"), [](const auto& thread) {
    return first_line_of(thread.path() / "comm").starts_with("NCCL Progress") &&
           !first_line_of(thread.path() / "syscall").starts_with(std::to_string(SYS_futex) + " ");
  });
}

void wait_for_proxies() {
  std::this_thread::sleep_for(20ms);  // NCCL gives them the operations after it has launched the kernel.
  for (int idle_looks = 0; idle_looks < 2; std::this_thread::sleep_for(5ms))
    idle_looks = is_a_proxy_at_work() ? 0 : idle_looks + 1;
}

}  // namespace

void stand_in_for_nccl_kernels() {
  end_nccl_kernels_with(wait_for_proxies);
  static std::once_flag once;
  std::call_once(once, [] { std::thread(serve_for_ever).detach(); });
}

}  // namespace emulator
