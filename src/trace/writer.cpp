#include "trace/writer.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "trace/recycler.h"

namespace whyhang::trace {
Header make_header(std::uint32_t tables_bytes, std::uint32_t ring_records) {
  Header header{};
  header.magic = kMagic;
  header.version = kVersion;
  header.oldest_reader = kOldestReader;
  header.tables_offset = kHeaderBytes;
  header.tables_bytes = tables_bytes & ~7U;
  header.ring_offset = kHeaderBytes + header.tables_bytes;
  header.ring_records = std::bit_ceil(ring_records);
  header.record_bytes = sizeof(Record);
  header.rank = kNoRank;
  header.state = ProcessState::recording;
  return header;
}

Writer::Writer(std::byte* memory, const Header& header)
    : memory_(memory),
      ring_(reinterpret_cast<Record*>(memory + header.ring_offset)),
      ring_mask_(header.ring_records - 1) {
  this->header() = header;
}

// Space is claimed by writing the head itself, and the cursor follows. So there is never a gap that a reader cannot
// step over, and a thread that loses the race moves the cursor for the winner.
EntryHead* Writer::reserve(EntryHead head) {
  Header& file = header();
  while (true) {
    std::uint32_t used = load(file.tables_used);
    if (used + head.entry_bytes() > file.tables_bytes) return nullptr;
    auto* place = reinterpret_cast<EntryHead*>(memory_ + file.tables_offset + used);
    EntryHead found{};
    const bool won = compare_exchange(*place, found, head);
    compare_exchange(file.tables_used, used, static_cast<std::uint32_t>(used + (won ? head : found).entry_bytes()));
    if (won) return place;
  }
}

void* Writer::add_entry(EntryKind kind, std::size_t element_bytes, std::span<const std::byte> payload) {
  EntryHead head{static_cast<std::uint32_t>(payload.size()), static_cast<std::uint16_t>(element_bytes),
                 EntryKind::unfinished};
  Recycler* recycler = load(recycler_);
  EntryHead* place = nullptr;
  if (payload.size() < header().tables_bytes) place = recycler != nullptr ? recycler->reserve(head) : reserve(head);
  if (place == nullptr) store(header().state, ProcessState::gave_up);
  auto* copy = place != nullptr ? reinterpret_cast<std::byte*>(place + 1) : new std::byte[payload.size()];
  std::ranges::copy(payload, copy);
  head.kind = kind;
  if (place != nullptr) store(*place, head);
  return copy;
}

void Writer::conclude(std::uint64_t sequence, Progress outcome) {
  std::uint64_t& stamp = slot(sequence).stamp;
  std::uint64_t found = load(stamp);
  const bool still_there = found >> 8U == sequence + 1;
  if (still_there) compare_exchange(stamp, found, Record::stamp_for(sequence, outcome));
}

}  // namespace whyhang::trace
