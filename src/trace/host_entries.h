// Table entries about what a process does outside communication: its exceptions, and where its threads stand.
#pragma once

#include <array>
#include <cstdint>

#include "trace/entries.h"

namespace whyhang::trace {

// What an exception's classes, and the place that raised it, say of its cause.
enum class ExceptionCause : std::uint8_t {
  unknown,
  own,
  peers,      // torch.distributed raised it or the one behind it, about a peer, the store or the network
  interrupt,  // someone's Ctrl-C
};

// One type of Python exception from one line. Its message is left out, since it may hold values.
struct ExceptionEntry {
  static constexpr EntryKind kKind = EntryKind::exception;
  std::uint64_t first_order;  // how many records came before it
  std::uint64_t latest_order;
  Ref type;
  Ref site;
  std::uint32_t raises;   // before Python 3.12, only those that were caught
  std::uint8_t uncaught;  // it ended the program
  ExceptionCause cause;
  std::uint8_t device_error;  // see trace/device_errors.h
};

// How often the heartbeat has lately found the thread that communicates at a line of the user's, outside any wait. Old
// samples fade, since all counts are halved from time to time.
struct SampledLineEntry {
  static constexpr EntryKind kKind = EntryKind::sampled_line;
  Ref file;  // none for the samples that found it anywhere else
  std::uint32_t line;
  std::uint32_t samples;
};

struct StackFrame {
  std::uint64_t position;  // the line; of a native frame, the address as its object file counts them
  std::uint16_t file;      // where zero-terminated text begins in StackSample::text
  std::uint16_t function;
  FrameKind kind;
};

struct StackSample {
  std::uint64_t records_begun;  // it is out of date once the header has more
  std::uint64_t taken_ns;
  std::uint64_t quiet_since_ns;      // when the process made its last call
  std::uint64_t same_line_since_ns;  // of the user's innermost frame, in every sample
  std::uint32_t busy_permille;       // of one processor, since the sample before
  std::uint32_t system_call;         // the number + 1 of the one that the thread is blocked in
  std::uint32_t frame_count;
  std::array<StackFrame, 96> frames;  // Python's and then the native ones, each from the innermost
  std::array<char, 6144> text;

  std::uint64_t checksum() const { return Hash().add({reinterpret_cast<const char*>(this), sizeof *this}).value(); }
};

// Low enough for a thread that shares its processor with many.
inline constexpr std::uint32_t kBusyPermille = 50;

// What a thread waits for outside communication.
enum class Resource : std::uint8_t {
  unknown,
  empty_pipe,
  full_pipe,
  socket,
  terminal,
  file,
  file_lock,
  store_key,
  child,
  gil,  // its holder is a thread
};

enum class StackOwner : std::uint8_t { communicating_thread, other_thread, child };

// The latest look at a thread that was outside any recorded wait while its process made no calls.
struct StackEntry {
  static constexpr EntryKind kKind = EntryKind::stack;
  std::uint64_t checksum;  // of the sample, which is overwritten in place
  StackSample sample;
  std::uint8_t thread;            // the slot of a communicating one
  alignas(8) std::uint32_t task;  // the kernel's id
  std::uint32_t holder;           // the process that has the lock or the pipe's other end, or that is waited for
  StackOwner owner;
  std::uint8_t is_awaited_at_exit;
  Resource awaited;
  char awaited_name[128];  // a path, a key or an address
  char holder_name[16];
};

enum class ExitStage : std::uint8_t { none, of_python, of_process };

// For how long a process that makes no calls, and its descendants, had done no work at the latest look.
struct ActivityEntry {
  static constexpr EntryKind kKind = EntryKind::activity;
  std::uint64_t records_begun;  // it is out of date once the header has more
  std::uint64_t idle_ns;
  std::uint64_t still_ns;  // without even the few bytes that a line of a log takes
  ExitStage stage;
};

// The first time that a handler of the job's ran for a signal.
struct SignalEntry {
  static constexpr EntryKind kKind = EntryKind::signals;
  std::uint64_t time_ns;  // stored last
  std::uint64_t order;    // how many records came before it
  std::int32_t number;
};

// In a trace that `whyhang attach` has made from outside. Such a trace has no digests, and only the waits that two
// looks agreed on.
struct AttachmentEntry {
  static constexpr EntryKind kKind = EntryKind::attachment;
  std::uint64_t timeout_ns;  // for how long it was prepared to look, so a wait may not be known to be any older
  std::uint8_t is_stopped;
  std::uint8_t is_gone;
};

static_assert(sizeof(ExceptionEntry) == 32 && sizeof(StackEntry) == 7904 && sizeof(ActivityEntry) == 32 &&
              sizeof(SignalEntry) == 24);

}  // namespace whyhang::trace
