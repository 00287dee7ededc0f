// One look at one thread. It needs neither the GIL nor any help from that thread.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "interpose/watchdog/system_waits.h"
#include "trace/host_entries.h"

namespace whyhang::interpose {

class ThreadSample {
 public:
  // `python` is the thread's PyThreadState in guarded memory, or null.
  ThreadSample(std::uint32_t process, std::uint32_t thread, const char* python);

  // It interrupts the thread with a signal.
  void add_native_frames();
  // Fills in what the thread waits for, and then publishes the entry.
  void write_to(trace::StackEntry& place);

  bool has_python_frames() const { return line_ != 0; }
  // Whether it has no Python frames, or is one of a library's that makes no call by itself.
  bool is_known_to_be_idle() const;
  bool runs_users_code() const { return user_depth_ != kNoUserFrame; }
  // How many frames lie within the user's innermost.
  std::size_t user_depth() const { return user_depth_; }
  // Keys of the user's innermost line, or else of the innermost; and of all its frames with the key that it awaits.
  std::uint64_t line() const { return line_; }
  std::uint64_t place() const;

  trace::StackEntry entry{};
  SystemWait wait;

 private:
  static constexpr std::size_t kNoUserFrame = ~std::size_t{0};

  void add(trace::FrameKind kind, const std::string& file, const std::string& function, std::uint64_t position);
  std::uint16_t place_of(const std::string& text);
  void add_python_frames(const char* python);
  void add_handled_exception(const char* python);

  std::map<std::string, std::uint16_t> places_;
  std::size_t used_ = 0;
  std::uint64_t line_ = 0;
  trace::Hash lines_;
  std::size_t user_depth_ = kNoUserFrame;
};

}  // namespace whyhang::interpose
