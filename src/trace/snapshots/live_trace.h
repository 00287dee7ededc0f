// Reads a trace that its process may be writing, without malloc.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "trace/private_files.h"
#include "trace/snapshots/arena.h"
#include "trace/snapshots/host_file.h"

namespace whyhang::trace {

// A process uses its own mapping, since closing another descriptor of the file could drop its lock.
class LiveTrace {
 public:
  explicit LiveTrace(std::span<std::byte> mapping) : mapping_(mapping) {}
  explicit LiveTrace(Descriptor file) : file_(std::move(file)) {}

  bool read(void* bytes, std::size_t size, std::uint64_t offset) const {
    if (mapping_.empty()) return file_.read_at(bytes, size, static_cast<off_t>(offset)) == static_cast<ssize_t>(size);
    if (offset + size > mapping_.size()) return false;
    std::memcpy(bytes, &mapping_[offset], size);
    return true;
  }
  void write(const void* bytes, std::size_t size, std::uint64_t offset) const {
    if (mapping_.empty()) {
      file_.write_at(bytes, size, static_cast<off_t>(offset));
    } else {
      std::memcpy(&mapping_[offset], bytes, size);
    }
  }
  // False unless it is laid out as this version writes it.
  bool read(Header& header) const {
    return read(&header, sizeof header, 0) && header.magic == kMagic && header.version == kVersion &&
           header.tables_offset == kHeaderBytes && header.record_bytes == sizeof(Record) &&
           header.tables_used <= header.tables_bytes && std::has_single_bit(header.ring_records);
  }
  bool has_writer() const {
    struct flock lock{};
    lock.l_type = F_RDLCK;
    return !mapping_.empty() || (syscall(SYS_fcntl, file_.get(), F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK);
  }

  // Hands the slots of the records from `first` on to `visit(sequence, slots)`, in pieces, while that returns true.
  template <typename Visit>
  bool read_ring(const Header& header, std::uint64_t first, Arena& arena, const Visit& visit) const {
    constexpr std::uint64_t kRecordsAtATime = 8192;
    first = std::max(first, header.records_begun - std::min<std::uint64_t>(header.records_begun, header.ring_records));
    if (first >= header.records_begun) return true;
    const std::span buffer = arena.take<Record>(std::min(kRecordsAtATime, header.records_begun - first));
    while (first < header.records_begun) {
      const std::uint64_t slot = first % header.ring_records;
      const std::span piece =
          buffer.first(std::min({buffer.size(), header.records_begun - first, header.ring_records - slot}));
      if (!read(piece.data(), piece.size_bytes(), header.ring_offset + (slot * sizeof(Record))) ||
          !visit(first, std::span<const Record>(piece)))
        return false;
      first += piece.size();
    }
    return true;
  }

 private:
  std::span<std::byte> mapping_;
  Descriptor file_;
};

inline bool is_whole(const Record& record, std::uint64_t sequence) {
  return record.sequence() == sequence && record.checksum == record.checksum_for(sequence);
}

// A copy of a trace's tables.
class Tables {
 public:
  Tables(const LiveTrace& trace, const Header& header, Arena& arena)
      : bytes_(arena.take<std::byte>(header.tables_used)),
        is_read_(trace.read(bytes_.data(), bytes_.size(), kHeaderBytes)) {}

  bool is_read() const { return is_read_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  // All zeros unless `ref` is the place of a head with its whole payload.
  EntryHead head_at(Ref ref) const {
    const auto head =
        ref < kHeaderBytes || ref % 8 != 0 ? EntryHead{} : value_in<EntryHead>(bytes_, ref - kHeaderBytes);
    return head.element_bytes != 0 && ref - kHeaderBytes + head.entry_bytes() <= bytes_.size() ? head : EntryHead{};
  }
  std::span<const std::byte> entry_at(Ref ref) const {
    return bytes_.subspan(ref - kHeaderBytes, head_at(ref).entry_bytes());
  }
  // Empty unless `ref` names an entry of that kind.
  template <typename Element>
  std::span<const Element> array(Ref ref) const {
    const EntryHead head = head_at(ref);
    if (head.kind != kKindOf<Element> || head.element_bytes != sizeof(Element)) return {};
    return {reinterpret_cast<const Element*>(entry_at(ref).data() + sizeof head), head.payload_bytes / sizeof(Element)};
  }
  template <typename Element>
  const Element* find(Ref ref) const {
    const std::span elements = array<Element>(ref);
    return elements.empty() ? nullptr : elements.data();
  }

  template <typename Visit>
  void for_each(const Visit& visit) const {
    for (Ref ref = kHeaderBytes; head_at(ref).element_bytes != 0; ref += head_at(ref).entry_bytes())
      visit(ref, head_at(ref).kind);
  }

 private:
  std::span<std::byte> bytes_;
  bool is_read_;
};

// Changes whenever a call is recorded or an entry changes, as it does when a wait begins or ends.
inline std::uint64_t fingerprint_of(const Header& header, const Tables& tables) {
  Hash hash;
  for (std::size_t offset = 0; offset < tables.bytes().size(); offset += sizeof(std::uint64_t))
    hash.add(value_in<std::uint64_t>(tables.bytes(), offset));
  return hash.add(header.records_begun)
      .add(header.resumed_ns)
      .add(header.is_in_exec)
      .add(header.has_no_calls)
      .add(std::bit_cast<std::uint32_t>(header.termination))
      .value();
}

}  // namespace whyhang::trace
