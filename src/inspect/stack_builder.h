// Fills in a trace's entry for the stack of one thread.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "inspect/system_calls.h"
#include "trace/host_entries.h"

namespace whyhang::inspect {

class StackBuilder {
 public:
  // Whether the next Python frame is worth reading.
  bool keeps(trace::FrameKind kind, const std::string& file) const;
  // From the innermost. Returns whether more are wanted.
  bool add_python_frame(trace::FrameKind kind, const std::string& file, const std::string& function,
                        std::uint32_t line);
  void add(trace::FrameKind kind, const std::string& file, const std::string& function, std::uint64_t position);
  // Copies `wait` into the entry.
  void describe_wait(const std::string& holder_name);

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

  std::uint16_t place_of(const std::string& text);

  std::map<std::string, std::uint16_t> places_;
  std::size_t used_ = 0;
  std::size_t python_frames_ = 0;
  std::uint64_t line_ = 0;
  trace::Hash lines_;
  std::size_t user_depth_ = kNoUserFrame;
};

}  // namespace whyhang::inspect
