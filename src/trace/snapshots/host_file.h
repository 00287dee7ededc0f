// A host file holds the snapshots of all traces of one host. docs/trace-format.md gives the reasons.
//
//   head | beat | conditions | counters |  history ...  directory | summaries  |  history ...  directory | summaries
//
// Only the first pages are written in place. The rest is appended, and counts once the beat points at it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "trace/entries.h"

namespace whyhang::trace {

// The start of a Header, but without tables.
struct HostFileHead {
  std::array<char, 8> magic = kMagic;
  std::uint32_t version = kVersion;
  std::uint32_t oldest_reader = kOldestReader;
  std::uint32_t tables_offset = 0;
  std::uint32_t tables_bytes = 0;

  bool is_of_a_host_file() const { return magic == kMagic && tables_offset == 0 && tables_bytes == 0; }
};

// How a process stood at a beat, in relation to its snapshot.
struct Condition {
  bool exists : 1;
  bool beats : 1;         // so it is not stopped
  bool is_current : 1;    // its trace has been found equal to the snapshot
  bool has_moved_on : 1;  // it has made calls since
  bool is_final : 1;      // its live trace is gone, so the snapshot will not change
  bool gave_up : 1;       // its live trace was lost

  bool operator==(const Condition&) const = default;
};

// What a host writes to show that it is alive. A Condition for each process follows.
struct Beat {
  std::uint32_t checksum;  // of the rest, with the conditions
  std::uint32_t serial;    // changes with the directory
  std::uint64_t time_ns;   // every process that beats was alive at this time
  std::uint64_t directory_offset;
  std::uint32_t directory_bytes;
  std::uint32_t summaries_bytes;  // they follow the directory
  std::uint16_t processes;
  std::uint16_t period_ms;  // until the next beat
  std::uint32_t unused;
};

// What a host tells about once a minute, in place of its histories. The milestones follow, and then a byte for each
// process: the percentage of the time since the previous counters for which it has waited, or kUnknownShare.
struct CountersHead {
  std::uint32_t checksum;
  std::uint16_t minute;  // differs from that of the previous counters
  std::uint16_t milestones;
};
inline constexpr std::uint8_t kUnknownShare = 255;

// The digest of a communicator's calls at the roundest index that a member has passed since the previous counters.
// Hosts count at different moments, but every so often they choose the same index.
struct Milestone {
  std::array<std::uint32_t, 2> key;  // a hash of the communicator's identity and the index
  std::uint32_t digest;

  auto operator<=>(const Milestone&) const = default;
};

inline constexpr std::size_t kBeatOffset = sizeof(HostFileHead);
inline constexpr std::size_t kConditionsOffset = kBeatOffset + sizeof(Beat);
inline constexpr std::size_t kFrontBytes = 8192;
inline constexpr std::size_t kMaxProcessesOfAHostFile = 2048;

inline constexpr std::size_t kHeaderStartBytes = offsetof(Header, host);
inline constexpr std::size_t kHeaderEndOffset = offsetof(Header, heartbeat_ns);

// One process in the directory. Its worlds follow, oldest first, and then the texts of its header, each with its zero.
struct DirectoryEntry {
  std::uint32_t entry_bytes;  // a multiple of eight
  std::uint16_t fixed_bytes;  // a later release may append fields
  std::uint16_t worlds;
  std::uint64_t history_offset;  // a whole trace file stands there
  std::uint64_t history_bytes;
  std::uint64_t state_digest;  // equal for processes that have got equally far and wait alike
  std::uint32_t serial;        // of the beat that brought this snapshot
  std::uint32_t summary_bytes;
  std::uint8_t is_joining;  // a thread waits in a creation, or has failed in one
  alignas(8) std::array<std::byte, kHeaderStartBytes> header_start;
  std::array<std::byte, sizeof(Header) - kHeaderEndOffset> header_end;
};

struct ListedWorld {
  Ref ref;
  WorldEntry world;
};

// A summary is the part of a trace that the wait graph needs. The Ref of each entry follows, padded to eight bytes,
// then those entries, and then some records.
struct SummaryHead {
  std::uint32_t entries;
  std::uint32_t tables_bytes;
  std::uint32_t records;
  std::uint32_t record_bytes;
};

static_assert(sizeof(Condition) == 1 && sizeof(Beat) == 40 && sizeof(Milestone) == 12 && sizeof(ListedWorld) == 48 &&
              sizeof(DirectoryEntry) == 240);

constexpr std::size_t padded(std::size_t bytes) { return (bytes + 7) & ~std::size_t{7}; }

// Zero where the bytes end too soon.
template <typename Value>
Value value_in(std::span<const std::byte> bytes, std::size_t offset = 0) {
  Value value{};
  if (offset <= bytes.size() && sizeof value <= bytes.size() - offset)
    std::memcpy(static_cast<void*>(&value), &bytes[offset], sizeof value);
  return value;
}

template <typename Value>
std::span<const std::byte> bytes_of_value(const Value& value) {
  return std::as_bytes(std::span(&value, 1));
}

// Of bytes that begin with the place for it.
inline std::uint32_t checksum_of(std::span<const std::byte> bytes) {
  const std::span rest = bytes.subspan(sizeof(std::uint32_t));
  return static_cast<std::uint32_t>(Hash().add({reinterpret_cast<const char*>(rest.data()), rest.size()}).value());
}

// The beat at the front of a file, with its conditions. Empty if it is not whole.
inline std::span<const std::byte> beat_in(std::span<const std::byte> front) {
  const auto beat = value_in<Beat>(front, kBeatOffset);
  if (beat.processes > kMaxProcessesOfAHostFile || front.size() < kConditionsOffset + beat.processes) return {};
  const std::span bytes = front.subspan(kBeatOffset, sizeof beat + beat.processes);
  return checksum_of(bytes) == beat.checksum ? bytes : std::span<const std::byte>();
}

// HOST-MICROSECONDS.whyhang
inline bool is_host_file_of(std::string_view name, std::string_view host) {
  const std::string_view owner = name.substr(0, name.rfind('-'));
  return std::ranges::equal(owner, host, {}, {}, [](char letter) { return letter == '/' ? '_' : letter; });
}

// A view of one entry of a directory.
class ListedProcess {
 public:
  // Of the entry at the start of these bytes, which are aligned.
  explicit ListedProcess(std::span<const std::byte> rest) {
    const auto entry = value_in<DirectoryEntry>(rest);
    if (entry.fixed_bytes >= sizeof entry && texts_offset(entry) <= entry.entry_bytes &&
        entry.entry_bytes <= rest.size() && entry.entry_bytes % alignof(DirectoryEntry) == 0)
      bytes_ = rest.first(entry.entry_bytes);
  }

  // The rest is only for one that is.
  bool is_whole() const { return !bytes_.empty(); }
  std::span<const std::byte> bytes() const { return bytes_; }
  const DirectoryEntry& entry() const { return *reinterpret_cast<const DirectoryEntry*>(bytes_.data()); }
  ListedWorld world(std::size_t index) const {
    return value_in<ListedWorld>(bytes_, entry().fixed_bytes + (index * sizeof(ListedWorld)));
  }
  std::uint32_t pid() const { return value_in<std::uint32_t>(entry().header_start, offsetof(Header, pid)); }
  std::uint64_t started_unix_time_ns() const {
    return value_in<std::uint64_t>(entry().header_start, offsetof(Header, started_unix_time_ns));
  }

  void unpack(Header& header) const {
    auto* bytes = reinterpret_cast<std::byte*>(&header);
    std::ranges::copy(entry().header_start, bytes);
    std::ranges::copy(entry().header_end, bytes + kHeaderEndOffset);
    const std::span packed = bytes_.subspan(texts_offset(entry()));
    std::string_view texts(reinterpret_cast<const char*>(packed.data()), packed.size());
    for_each_text(header, [&](auto& field) {
      const std::string_view text = texts.substr(0, texts.find('\0'));
      set_text(field, text);
      texts.remove_prefix(std::min(text.size() + 1, texts.size()));
    });
  }

  template <typename AnyHeader, typename Visit>
  static void for_each_text(AnyHeader& header, const Visit& visit) {
    visit(header.host);
    visit(header.invocation);
    visit(header.job);
    visit(header.working_directory);
    visit(header.live_path);
  }

 private:
  static std::size_t texts_offset(const DirectoryEntry& entry) {
    return entry.fixed_bytes + (entry.worlds * sizeof(ListedWorld));
  }

  std::span<const std::byte> bytes_;
};

}  // namespace whyhang::trace
