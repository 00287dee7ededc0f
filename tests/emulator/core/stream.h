#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace emulator {

using Clock = std::chrono::steady_clock;
using Work = std::function<void()>;

class Stream;

// A point in a stream, reached once everything queued before it has run. A default marker is always reached.
struct Marker {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;

  bool reached() const;
  void wait() const;
  void wait_until(Clock::time_point deadline) const;
};

struct StreamOptions {
  int device = 0;
  int priority = 0;
  bool is_default = false;
  bool non_blocking = false;  // Not ordered against the device's default stream.
};

// A switch says which kind blocks the one hardware queue that streams share under CUDA_DEVICE_MAX_CONNECTIONS=1.
enum class WorkKind { kOther, kEvent, kStreamWrite };

// A queue that one thread runs in order. Work that never returns blocks the stream and no one else.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  explicit Stream(const StreamOptions& options) : options_(options) {}

  const StreamOptions& options() const { return options_; }

  // Returns the marker just after the work.
  Marker enqueue(Work work, WorkKind kind = WorkKind::kOther);
  // Holds back later work, not the caller.
  void wait_for(const Marker& marker);
  Marker end();
  // Lets the thread go once the queue is empty.
  void close();

 private:
  friend struct Marker;

  Marker push(Work work);
  void run();

  const StreamOptions options_;
  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable work_finished_;
  std::deque<Work> queue_;
  uint64_t queued_ = 0;
  uint64_t finished_ = 0;
  bool closed_ = false;
};

}  // namespace emulator
