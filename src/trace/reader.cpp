#include "trace/reader.h"

#include <bit>
#include <numeric>
#include <string>
#include <unordered_set>

#include "trace/device_entries.h"

namespace whyhang::trace {

Header read_header(const std::filesystem::path& path) { return File(path).header(); }

std::vector<std::pair<Ref, WorldEntry>> read_worlds(const File& file, const Header& header) {
  std::vector<std::pair<Ref, WorldEntry>> worlds;
  struct Stored {
    EntryHead head;
    WorldEntry world;
  } stored{};
  // A header that was copied while it changed may name an entry that the copy lacks.
  const std::uint64_t end = std::uint64_t{header.tables_offset} + header.tables_used;
  std::unordered_set<std::uint64_t> seen;
  for (std::uint64_t ref = header.latest_world;
       ref >= header.tables_offset && ref + sizeof stored <= end && seen.insert(ref).second;
       ref = stored.world.previous) {
    std::memcpy(&stored, file.read(ref, sizeof stored).data(), sizeof stored);
    if (stored.head.kind != EntryKind::world) break;
    worlds.emplace_back(ref, stored.world);
  }
  std::ranges::reverse(worlds);
  return worlds;
}

Trace::Trace(const File& file, std::uint64_t wanted_records) {
  constexpr int kMaxTries = 16;
  for (int tries = 1; !copy_once(file, wanted_records, tries == kMaxTries); ++tries) {
    records_.clear();
    torn_records_ = 0;
  }
}

std::optional<Trace> Trace::from_parts(const Header& header, std::span<const std::byte> refs,
                                       std::span<const std::byte> entries, std::span<const std::byte> records) {
  std::optional<Trace> trace(Trace{});
  trace->header_ = header;
  trace->is_snapshot_ = true;
  trace->tables_.assign(entries.begin(), entries.end());
  if (!trace->index_tables(refs) || !std::ranges::is_sorted(trace->entries_, {}, &Entry::ref)) return std::nullopt;
  const auto is_code = [](const Entry& entry) {
    return entry.head.kind == EntryKind::frames || entry.head.kind == EntryKind::jumps;
  };
  if (std::ranges::any_of(trace->entries_, is_code)) return std::nullopt;
  trace->records_.reserve(records.size() / header.record_bytes);
  trace->keep_whole_records(records);
  trace->put_records_in_order();
  return trace;
}

void Trace::follow(const Header& later) {
  header_.heartbeat_ns = later.heartbeat_ns;
  header_.resumed_ns = later.resumed_ns;
  header_.state = later.state;
  header_.termination = later.termination;
}

// The header is read first, so a process that it shows as exited has final counters. The ring is read last, so it has
// the calls that the counters count. False if the writer was dropping entries or reusing their space meanwhile.
bool Trace::copy_once(const File& file, std::uint64_t wanted_records, bool is_last_try) {
  locked_by_writer_ = file.is_locked();
  header_ = file.header();
  is_snapshot_ = !text_of(header_.live_path).empty() && file.path() != text_of(header_.live_path);
  tables_ = file.read(header_.tables_offset, header_.tables_used);
  const bool is_indexed = index_tables({});
  const Header later = file.header();
  if (!is_indexed && (later.sweeps == 0 || is_last_try)) file.fail_damaged("tables");
  if (!is_indexed || (later.sweeps != header_.sweeps && !is_last_try)) return false;
  header_.records_begun = later.records_begun;
  const std::uint64_t held = std::min<std::uint64_t>(header_.records_begun, header_.ring_records);
  std::uint64_t read = 0;
  for (std::uint64_t goal = std::min(held, wanted_records); read < goal; goal = std::min(held, 2 * goal)) {
    const std::size_t later_records = records_.size();
    const std::uint64_t first = (header_.records_begun - goal) % header_.ring_records;
    const std::uint64_t before_wrap = std::min(goal - read, header_.ring_records - first);
    records_.reserve(goal);
    keep_whole_records(
        file.read(header_.ring_offset + (first * header_.record_bytes), before_wrap * header_.record_bytes));
    keep_whole_records(file.read(header_.ring_offset, (goal - read - before_wrap) * header_.record_bytes));
    read = goal;
    const auto added = std::span(records_).subspan(later_records);
    constexpr std::size_t kFinishedInARow = 32;
    if (std::ranges::none_of(added.first(std::min(added.size(), kFinishedInARow)),
                             [&](const Record& record) { return is_unfinished(record); }))
      break;
  }

  put_records_in_order();
  return header_.sweeps == 0 || is_last_try || file.header().sweeps == header_.sweeps;
}

void Trace::put_records_in_order() {
  if (!std::ranges::is_sorted(records_, {}, &Record::stamp)) std::ranges::sort(records_, {}, &Record::stamp);
  if (header_.sweeps == 0) return;
  for (Record& record : records_) forget_dropped_entries(record);
}

void Trace::forget_dropped_entries(Record& record) const {
  for (Ref* ref : {&record.subject, &record.site, &record.function, &record.model, &record.detail}) {
    const auto entry = std::ranges::lower_bound(entries_, *ref, {}, &Entry::ref);
    if (entry != entries_.end() && entry->ref == *ref && entry->order.records_begun > record.sequence()) *ref = 0;
  }
  record.checksum = record.checksum_for(record.sequence());
}

bool Trace::is_unfinished(const Record& record) const {
  const std::optional<TimelineEntry> timeline = get<TimelineEntry>(record.end.timeline);
  return trace::is_unfinished(record, timeline ? &*timeline : nullptr);
}

std::string Trace::excerpt(std::span<const Record> records, std::string_view live_path) const {
  Header header = header_;
  std::ranges::fill(header.live_path, '\0');
  set_text(header.live_path, live_path);
  header.tables_bytes = header.tables_used;
  header.ring_offset = header.tables_offset + header.tables_bytes;
  header.ring_records = std::bit_ceil(records.size());
  header.record_bytes = sizeof(Record);
  std::string bytes(header.file_bytes(), '\0');
  std::memcpy(bytes.data(), &header, sizeof header);
  std::ranges::copy(tables_, reinterpret_cast<std::byte*>(bytes.data()) + header.tables_offset);
  // A reader that wants only the latest records looks for them where the writer would have left off.
  for (std::uint64_t place = header.records_begun - records.size(); const Record& record : records)
    std::memcpy(&bytes[header.ring_offset + (place++ % header.ring_records * sizeof record)], &record, sizeof record);
  return bytes;
}

// Without `refs`, each entry is named by its place.
bool Trace::index_tables(std::span<const std::byte> refs) {
  entries_.clear();
  entries_.reserve(refs.size() / sizeof(Ref));
  first_of_kind_ = {};
  OrderEntry order{};
  for (std::uint64_t offset = 0; offset < tables_.size();) {
    EntryHead head{};
    std::memcpy(&head, &tables_[offset], std::min<std::size_t>(sizeof head, tables_.size() - offset));
    if (head.element_bytes == 0 || offset + head.entry_bytes() > tables_.size()) return false;
    Entry entry{static_cast<Ref>(header_.tables_offset + offset), static_cast<std::uint32_t>(offset), head, order};
    if (!refs.empty()) {
      std::memcpy(&entry.ref, refs.data(), sizeof(Ref));
      refs = refs.subspan(sizeof(Ref));
    }
    offset += head.entry_bytes();
    order = {};
    if (head.kind == EntryKind::order) {
      std::memcpy(&order, payload(entry), std::min<std::size_t>(sizeof order, head.payload_bytes));
    } else if (head.kind <= kLastEntryKind) {
      entries_.push_back(entry);
      ++first_of_kind_[static_cast<std::size_t>(head.kind)];
    }
  }
  // A counting sort by kind.
  std::partial_sum(first_of_kind_.begin(), first_of_kind_.end(), first_of_kind_.begin());
  in_order_.resize(entries_.size());
  for (std::uint32_t index = entries_.size(); index-- > 0;)
    in_order_[--first_of_kind_[static_cast<std::size_t>(entries_[index].head.kind)]] = index;
  if (header_.sweeps != 0) {
    std::ranges::stable_sort(in_order_, {}, [&](std::uint32_t index) {
      return std::pair(entries_[index].head.kind, entries_[index].order.serial);
    });
  }
  return true;
}

void Trace::keep_whole_records(std::span<const std::byte> ring) {
  for (; ring.size() >= header_.record_bytes; ring = ring.subspan(header_.record_bytes)) {
    // A record of an earlier format is padded with zeros. One of a later format is checked whole, and then cut.
    Record record{};
    std::memcpy(static_cast<void*>(&record), ring.data(), std::min<std::size_t>(header_.record_bytes, sizeof record));
    const std::uint32_t checksum = header_.record_bytes > sizeof record
                                       ? Record::checksum_of(ring.first(header_.record_bytes), record.sequence())
                                       : record.checksum_for(record.sequence());
    if (record.stamp == 0 || record.checksum != checksum) {
      ++torn_records_;
    } else if (record.kind != RecordKind::unknown && record.kind <= kLastRecordKind) {
      if (header_.record_bytes > sizeof record) record.checksum = record.checksum_for(record.sequence());
      records_.push_back(record);
    }
  }
}

const Trace::Entry* Trace::find(Ref ref, EntryKind kind) const {
  const auto entry = std::ranges::lower_bound(entries_, ref, {}, &Entry::ref);
  return entry != entries_.end() && entry->ref == ref && entry->head.kind == kind ? &*entry : nullptr;
}

std::string_view Trace::text(Ref ref) const {
  const Entry* entry = find(ref, EntryKind::text);
  if (entry == nullptr) return {};
  return {reinterpret_cast<const char*>(payload(*entry)), entry->head.payload_bytes};
}

}  // namespace whyhang::trace
