// What a process does outside communication.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "analyzer/model/site.h"
#include "trace/device_errors.h"
#include "trace/host_entries.h"

namespace whyhang {

struct Exception {
  std::string_view type;
  const Site* site = nullptr;
  std::uint64_t first_order = 0;  // calls up to this order came before it
  std::uint64_t latest_order = 0;
  std::uint32_t raises = 0;  // zero where only its handling was seen
  bool uncaught = false;
  trace::ExceptionCause cause{};
  const trace::DeviceError* device_error = nullptr;
};

// See trace::SampledLineEntry.
struct SampledLine {
  const Site* site = nullptr;
  double share = 0;  // of the thread's recent time
  std::uint32_t samples = 0;
};

struct Frame {
  trace::FrameKind kind{};
  std::string_view file;
  std::string_view function;
  std::uint64_t position = 0;  // a line, or an address in a native frame's file

  auto operator<=>(const Frame&) const = default;
};

// Of a thread outside any recorded wait, since its process last made a call.
struct Stack {
  std::vector<Frame> frames;   // Python's and then the native ones, each from the innermost
  const Site* site = nullptr;  // the user's frames among them
  double quiet_for = 0;        // seconds since that call
  double same_line_for = 0;
  bool is_busy = false;
  std::optional<Exception> handling;
  std::optional<std::uint32_t> system_call;
  std::uint32_t task = 0;
  bool is_awaited_at_exit = false;
  trace::Resource awaited{};
  std::string_view awaited_name;
  std::uint32_t holder = 0;  // a process on the same machine, if one is known
  std::string_view holder_name;

  bool runs_users_code() const { return std::ranges::count(frames, trace::FrameKind::user, &Frame::kind) != 0; }
};

// See trace::ActivityEntry.
struct Activity {
  double idle_for = 0;
  double still_for = 0;
  trace::ExitStage stage{};
};

// See trace::SignalEntry.
struct HandledSignal {
  int number = 0;
  std::uint64_t order = 0;
};

}  // namespace whyhang
