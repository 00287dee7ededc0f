// Writes a trace into memory that the caller has mapped. Any thread may call anything: only a new entry in swept tables
// takes a lock, and a writer killed between any two instructions leaves a trace that opens.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "trace/atomic.h"
#include "trace/format.h"

namespace whyhang::trace {

// A header with the format's own fields set. `ring_records` is rounded up to a power of two.
Header make_header(std::uint32_t tables_bytes, std::uint32_t ring_records);

class Recycler;

class Writer {
 public:
  // `memory` is header.file_bytes() of zeros.
  Writer(std::byte* memory, const Header& header);

  Header& header() const { return *reinterpret_cast<Header*>(memory_); }
  const std::byte* memory() const { return memory_; }

  // Once the tables are full the header says `gave_up`, and these return a private copy whose Ref is none, so that a
  // caller in the middle of a hook needs no second path.
  template <typename Element>
  std::span<Element> add_array(std::span<const Element> elements) {
    void* copy = add_entry(kKindOf<Element>, sizeof(Element), std::as_bytes(elements));
    return {static_cast<Element*>(copy), elements.size()};
  }
  template <typename Element>
  Element& add(const Element& element) {
    return add_array<Element>({&element, 1}).front();
  }
  Ref add_text(std::string_view text) { return text.empty() ? 0 : ref_of(add_array<char>(text).data()); }
  Ref add_numbers(std::span<const std::uint32_t> numbers) {
    return numbers.empty() ? 0 : ref_of(add_array(numbers).data());
  }

  // The Ref of the entry that begins with this element.
  Ref ref_of(const void* first_element) const {
    const auto offset = reinterpret_cast<std::uintptr_t>(first_element) - reinterpret_cast<std::uintptr_t>(memory_);
    return offset <= header().ring_offset ? static_cast<Ref>(offset - sizeof(EntryHead)) : 0;
  }

  // Null unless `ref`, which must be none or name an entry, names one of that kind.
  template <typename Element>
  Element* entry_at(Ref ref) const {
    auto* head = reinterpret_cast<EntryHead*>(memory_ + ref);
    return ref != 0 && load(*head).kind == kKindOf<Element> ? reinterpret_cast<Element*>(head + 1) : nullptr;
  }

  // Returns the record's sequence number.
  std::uint64_t append(const Record& record, Progress progress);
  // Does nothing once the ring has overwritten the record.
  void conclude(std::uint64_t sequence, Progress outcome);

 private:
  friend class Recycler;

  void* add_entry(EntryKind kind, std::size_t element_bytes, std::span<const std::byte> payload);
  EntryHead* reserve(EntryHead head);
  std::uint64_t claim_slot();
  Record& slot(std::uint64_t sequence) const { return ring_[sequence & ring_mask_]; }

  std::byte* memory_;
  Record* ring_;
  std::uint64_t ring_mask_;
  Recycler* recycler_ = nullptr;  // from its first sweep on
};

// A thread may stand still in the middle of a record while the others go round the ring. They then pass its slot by,
// and if it had yet to claim the slot, it takes a later one. A plain store would be cheaper, but could overwrite the
// record of a later round.
inline std::uint64_t Writer::claim_slot() {
  constexpr std::uint64_t kClaimedStamp = 1;  // of no sequence number, so a reader takes the record for torn
  for (std::uint64_t passed = 0;; ++passed) {
    const std::uint64_t sequence = fetch_add(header().records_begun, 1);
    std::uint64_t& stamp = slot(sequence).stamp;
    for (std::uint64_t found = load(stamp); found != kClaimedStamp && found >> 8U <= sequence;) {
      if (compare_exchange(stamp, found, kClaimedStamp)) return sequence;
    }
    if (passed > ring_mask_) return sequence;  // someone has scribbled over the ring
  }
}

inline std::uint64_t Writer::append(const Record& record, Progress progress) {
  const std::uint64_t sequence = claim_slot();
  Record& place = slot(sequence);
  constexpr std::size_t kBody = offsetof(Record, checksum);
  std::memcpy(reinterpret_cast<std::byte*>(&place) + kBody, reinterpret_cast<const std::byte*>(&record) + kBody,
              sizeof(Record) - kBody);
  place.checksum = record.checksum_for(sequence);
  store(place.stamp, Record::stamp_for(sequence, progress));
  // The next atomic operation would otherwise wait for these lines.
  __builtin_prefetch(&slot(sequence + 4).stamp, 1);
  __builtin_prefetch(&slot(sequence + 4).end, 1);
  return sequence;
}

// Counts a call on a communicator or channel, and returns the position before it.
inline Position advance(Position& position, const Signature& signature) {
  Position before{load(position.word)};
  while (!compare_exchange(position.word, before.word, before.after(signature).word)) {
  }
  return before;
}

inline Position advance_shared(Position& position, std::int32_t tag) {
  Position before{load(position.word)};
  while (!compare_exchange(position.word, before.word, before.after_tag(tag).word)) {
  }
  return before;
}

}  // namespace whyhang::trace
