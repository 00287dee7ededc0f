// The frame of a trace file: header, tables, ring. docs/trace-format.md gives the reasons and the rules for change.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "trace/hash.h"
#include "trace/operation.h"

namespace whyhang::trace {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::array<char, 8> kMagic{'W', 'H', 'Y', 'H', 'A', 'N', 'G', '\n'};
inline constexpr std::string_view kExtension = ".whyhang";
inline constexpr std::uint32_t kVersion = 3;
inline constexpr std::uint32_t kOldestReader = 3;
inline constexpr std::uint32_t kFirstReleasedVersion = 2;
inline constexpr std::uint32_t kHeaderBytes = 4096;
inline constexpr std::int32_t kNoRank = -1;
inline constexpr std::uint64_t kHeartbeatPeriodNs = 100'000'000;

// Names a table entry by its byte offset in the file. Zero is "none".
using Ref = std::uint32_t;

enum class ProcessState : std::uint32_t {
  unknown,
  recording,  // also what a killed process leaves behind
  exited,
  gave_up,  // the process went on unrecorded, so counters and waits are stale
};

// Termination::sent_by_parent, where `run` or `check` has ended the process.
inline constexpr std::uint8_t kSentByWhyhang = 2;

// What the parent of a process that a signal has ended adds to its trace.
struct Termination {
  std::uint8_t signal;
  std::uint8_t sent_by_parent;
  std::uint8_t out_of_memory;  // the kernel killed some process on this host for memory at about that time
  std::uint8_t was_stopped;    // its heartbeat had ceased long before
};

// Times named `_ns` are the host's CLOCK_MONOTONIC and mean nothing on another host. Text is zero-terminated.
struct Header {
  std::array<char, 8> magic;
  std::uint32_t version;
  std::uint32_t oldest_reader;
  std::uint32_t tables_offset;
  std::uint32_t tables_bytes;
  std::uint32_t ring_offset;
  std::uint32_t ring_records;  // a power of two
  std::uint32_t record_bytes;
  std::uint32_t pid;
  std::uint32_t parent_pid;
  std::uint32_t attempt;  // the launcher's restart count
  std::uint64_t started_unix_time_ns;
  std::int32_t rank;        // by the environment, or in the latest default group of several; or kNoRank
  std::int32_t world_size;  // or 0
  char host[72];
  char invocation[64];  // WHYHANG_INVOCATION
  char job[184];        // what the launcher calls the job
  char working_directory[1024];
  char live_path[1024];  // in a snapshot, the file on `host` that it was copied from

  std::uint64_t heartbeat_ns;
  std::uint64_t resumed_ns;  // when the process last woke from being stopped
  ProcessState state;
  std::int32_t exit_status;
  std::uint32_t tables_used;  // covers every finished entry
  Termination termination;
  std::uint32_t oom_kills;           // on this host, when the process last looked
  std::uint8_t has_no_calls;         // it has a rank and has loaded a framework, and has yet to communicate
  std::uint8_t wants_native_stacks;  // a reader on its host sets this, and the writer clears it
  std::uint8_t has_restarts_left;    // its launcher will start another attempt if this one fails
  std::uint8_t is_in_exec;           // once its lock has gone too, it has ended well, as another program

  std::uint64_t filed_unix_time_ns;  // `started_ns` by the clock of the folder's file system, which hosts share

  std::uint64_t started_ns;
  Ref latest_world;
  std::uint32_t ancestor_pid;               // the nearest one that was in a world when this process joined its first
  alignas(64) std::uint64_t records_begun;  // on its own cache line: every call changes it
  std::uint32_t sweeps;                     // changes when entries are dropped, after which a Ref may name another
  std::uint32_t arguments_digest;           // of its command line; zero if unknown

  std::uint64_t file_bytes() const { return ring_offset + (std::uint64_t{ring_records} * record_bytes); }
};
static_assert(sizeof(Header) == 2560 && offsetof(Header, heartbeat_ns) == 2432);

template <std::size_t N>
void set_text(char (&field)[N], std::string_view text) {
  field[text.copy(field, N - 1)] = '\0';
}

template <std::size_t N>
std::string_view text_of(const char (&field)[N]) {
  return {field, strnlen(field, N)};
}

enum class EntryKind : std::uint16_t {
  unfinished,  // reserved, and not yet filled in
  text,
  numbers,
  notice,
  site,
  group,
  communicator,
  channel,
  thread,
  model,
  parameters,
  layout,
  outputs,
  review,
  feature,
  timeline,
  kernel,
  launches,
  distinct_launch,
  kernel_code,
  creation,
  exception,
  stack,
  shapes,
  wrapping,
  module,
  source,
  definitions,
  world,
  jumps,
  gap,  // where entries were dropped
  order,
  connection,
  frames,
  activity,
  signals,
  training,
  attachment,
  sampled_line,
  range,
};
inline constexpr EntryKind kLastEntryKind = EntryKind::range;

// Every table entry is an array of elements behind this head, padded to 8 bytes.
struct alignas(8) EntryHead {
  std::uint32_t payload_bytes;
  std::uint16_t element_bytes;  // never zero; a later release may make elements longer
  EntryKind kind;

  std::uint64_t entry_bytes() const { return sizeof(EntryHead) + ((std::uint64_t{payload_bytes} + 7) & ~7ULL); }
};
static_assert(sizeof(EntryHead) == 8);

// Stands before each entry that is written after the first sweep, since its place no longer tells its age.
struct OrderEntry {
  std::uint64_t serial;         // from one
  std::uint64_t records_begun;  // an earlier record that has its Ref means an entry that was dropped
};

// In a summary, this stands for `numbers` that are evenly spaced.
struct RangeEntry {
  static constexpr EntryKind kKind = EntryKind::range;
  std::uint32_t first;
  std::uint32_t step;
  std::uint32_t count;

  auto operator<=>(const RangeEntry&) const = default;
};

template <typename Element>
inline constexpr EntryKind kKindOf = Element::kKind;
template <>
inline constexpr EntryKind kKindOf<char> = EntryKind::text;
template <>
inline constexpr EntryKind kKindOf<std::uint32_t> = EntryKind::numbers;

// How many calls a communicator has made and a digest of their signatures, in one word so that both change at once.
struct alignas(8) Position {
  std::uint64_t word = 0;

  std::uint64_t calls() const { return word >> kDigestBits; }
  std::uint32_t digest() const { return word & kDigestMask; }
  Position after(const Signature& signature) const {
    const auto words = std::bit_cast<std::array<std::uint64_t, 2>>(signature);
    const std::uint64_t mixed = Hash().add(words[0]).add(words[1]).add(calls()).value();
    return {((calls() + 1) << kDigestBits) | ((digest() + mixed) & kDigestMask)};
  }
  // A shared channel's digest does not depend on the order of its tags.
  Position after_tag(std::int32_t tag) const {
    return {((calls() + 1) << kDigestBits) | ((digest() + digest_of_tag(tag)) & kDigestMask)};
  }
  static std::uint32_t digest_of_tag(std::int32_t tag) {
    return Hash().add(static_cast<std::uint32_t>(tag)).add("tag").value() & kDigestMask;
  }

  static constexpr unsigned kDigestBits = 24;
  static constexpr std::uint64_t kDigestMask = (1U << kDigestBits) - 1;
};

// A point on a timeline: see trace/device_entries.h.
struct Marker {
  Ref timeline;
  std::uint32_t value;
};

// Unfinished work that the device must get past first. Free places have no timeline, and what does not fit is left out.
using Dependencies = std::array<Marker, 4>;

enum class RecordKind : std::uint8_t {
  unknown,
  call,           // a collective, a send or a recv
  empty_call,     // a collective of zero elements, which NCCL drops without telling the peers
  forward,        // of a wrapped model, with gradients enabled
  captured_call,  // one that went into a CUDA graph; each launch of the graph is recorded as a call
  split,          // what the all_to_all at `position` sends to one peer or expects of it, or of each for kNoPeer
  backward,       // of a model that another wrapper than DDP has
};
inline constexpr RecordKind kLastRecordKind = RecordKind::backward;

// Why DDP, FSDP, DeepSpeed's ZeRO or Megatron-Core made a call.
enum class Purpose : std::uint8_t {
  unknown,
  bucket,
  used_parameter_map,
  bucket_rebuild,
  buffers,
  model_check,
  initial_state,
  unshard,
  reduce_shards,
  zero_parameters,
  zero_gradients,
  megatron_parameters,
  megatron_gradients,
};

constexpr bool is_of_fsdp(Purpose purpose) { return purpose == Purpose::unshard || purpose == Purpose::reduce_shards; }

enum class Pass : std::uint8_t { none, forward, backward };

struct PipelinePlace {
  std::uint16_t microbatch;
  std::uint8_t stage;
  Pass pass;
};

enum class Progress : std::uint8_t {
  unknown,  // NCCL's work runs on the device, out of the host's sight
  pending,
  finished,
  failed,
  rejected,  // for bad arguments, so it has no place in the order of calls
  awaited,   // pending, and one of several for which a thread waits
};

inline constexpr std::uint8_t kNoSyncRecord = 1;
inline constexpr std::uint8_t kReplayedRecord = 2;
inline constexpr std::uint8_t kInBackwardRecord = 4;
inline constexpr std::uint8_t kInHandlerRecord = 8;  // Python was handling an exception, or running a `finally` for one
inline constexpr std::uint8_t kGroupedRecord = 16;   // between ncclGroupStart and ncclGroupEnd
inline constexpr std::uint8_t kContendedRecord = 32;  // another thread was waiting in a call on the same communicator
inline constexpr std::uint8_t kSteppedRecord = 64;    // DDP did not make it, and yet it has a step

struct Record {
  std::uint64_t stamp;  // (sequence number + 1) << 8 | Progress; stored last, and below 256 until then
  std::uint32_t checksum;
  RecordKind kind;
  Purpose purpose;
  std::uint8_t thread;  // ThreadEntry::slot
  std::uint8_t flags;
  std::uint64_t time_ns;
  Position position;  // of the communicator or channel, before this call
  Signature signature;
  Ref subject;  // the communicator of a collective; the channel of a send or recv
  Ref site;
  Ref function;  // text: the torch.distributed function that the program called
  Ref model;     // the wrapped model of a pass or of one of DDP's calls; otherwise the module
  std::uint32_t step;
  std::uint32_t bucket;  // of a transfer between stages, the number of microbatches in its step
  // On the device; the value before it says that the call was reached. Without a timeline it is a transfer's tag, or
  // for a collective that `attach` has read, one more than a member with which it has exchanged data.
  Marker end;
  Dependencies behind;
  std::uint64_t
      batch;   // of the calls that NCCL launches together, the sequence number of the first + 1; zero in the first
  Ref detail;  // numbers: a count, and the parameters that FSDP2 left out of a reduction; or text: the tensor's shape
  PipelinePlace place;

  std::uint64_t sequence() const { return (stamp >> 8U) - 1; }
  Progress progress() const { return static_cast<Progress>(stamp & 0xffU); }
  static std::uint64_t stamp_for(std::uint64_t sequence, Progress progress) {
    return ((sequence + 1) << 8U) | static_cast<std::uint8_t>(progress);
  }
  // Covers the sequence number and every field except the progress, which changes later.
  std::uint32_t checksum_for(std::uint64_t sequence) const {
    return checksum_of({reinterpret_cast<const std::byte*>(this), sizeof *this}, sequence);
  }
  // Words of zero add nothing, so a shorter record keeps its checksum when it is padded.
  static std::uint32_t checksum_of(std::span<const std::byte> bytes, std::uint64_t sequence) {
    const auto word = [&](std::size_t index) {
      std::uint64_t value = 0;
      std::memcpy(&value, &bytes[index * sizeof value], sizeof value);
      return value;
    };
    // Rotating tells the words apart, at a fraction of the cost of hashing each.
    std::uint64_t sum = word(1) >> 32U;
    const std::size_t count = bytes.size() / sizeof sum;
#pragma GCC unroll 16
    for (std::size_t index = 2; index < count; ++index) sum += std::rotl(word(index), static_cast<int>(index * 5));
    return static_cast<std::uint32_t>(Hash().add(sequence).add(sum).value());
  }
};
inline constexpr std::size_t kMinRecordBytes = 120;  // as in the first released format
static_assert(sizeof(Record) >= kMinRecordBytes && sizeof(Record) % 8 == 0);

}  // namespace whyhang::trace
