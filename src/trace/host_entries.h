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
  std::uint32_t raises;   // seen from Python 3.12 on
  std::uint8_t uncaught;  // it ended the program
  ExceptionCause cause;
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

// What the descriptor of a read or a write leads to.
enum class FileKind : std::uint8_t { unknown, pipe, socket, terminal };

// The latest look at a thread that was outside any recorded wait while its process made no calls.
struct StackEntry {
  static constexpr EntryKind kKind = EntryKind::stack;
  std::uint64_t checksum;  // of the sample, which is overwritten in place
  StackSample sample;
  std::uint8_t thread;
  FileKind awaited_file;
  std::uint32_t lock_holder;  // the process that holds the file lock which it waits for
};

static_assert(sizeof(ExceptionEntry) == 32 && sizeof(StackEntry) == 7744);

}  // namespace whyhang::trace
