// What a look at a process has read, as one input of the fuzzer: a head, and then pieces of memory with their
// addresses.
#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "attach/look/look.h"

namespace whyhang::fuzz {

struct ImageHead {
  std::uint64_t minor_version = 0;
  attach::Address runtime = 0;
  attach::Address recorder_variable = 0;
  struct Thread {
    attach::Pid id;
    std::uint32_t is_blocked;
    attach::Address futex;
  };
  std::array<Thread, 4> threads{};
};

struct ImagePiece {
  attach::Address address = 0;
  std::array<char, 56> bytes{};
};

class MemoryImage : public attach::Memory {
 public:
  explicit MemoryImage(const std::map<attach::Address, const char*>& pieces) : Memory(48 << 20), pieces_(pieces) {}

 private:
  void fetch(void* to, attach::Address from, std::size_t bytes) override {
    constexpr std::size_t kSize = sizeof(ImagePiece::bytes);
    for (std::size_t done = 0; done < bytes;) {
      const std::size_t within = (from + done) % kSize;
      const std::size_t part = std::min(bytes - done, kSize - within);
      const auto piece = pieces_.find(from + done - within);
      char* place = static_cast<char*>(to) + std::exchange(done, done + part);
      piece == pieces_.end() ? std::memset(place, 0, part) : std::memcpy(place, piece->second + within, part);
    }
  }

  const std::map<attach::Address, const char*>& pieces_;
};

// The look that `head` describes.
inline attach::Look look_at(attach::Memory& memory, const ImageHead& head, std::uint64_t time_ns) {
  attach::Look look{.time_ns = time_ns};
  std::map<attach::Pid, attach::Pid> ids;
  for (const ImageHead::Thread& thread : head.threads) {
    if (ids.emplace(thread.id, thread.id).second)
      look.threads.push_back({.id = thread.id, .wait = {.system_call = thread.is_blocked, .futex = thread.futex}});
  }
  const attach::PythonRuntime runtime{static_cast<int>(head.minor_version), head.runtime, {head.recorder_variable}};
  read_python_process(memory, runtime, ids, attach::Depth::everything, look);
  return look;
}

}  // namespace whyhang::fuzz
