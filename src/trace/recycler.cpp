#include "trace/recycler.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "trace/ddp_entries.h"
#include "trace/entries.h"
#include "trace/writer.h"

namespace whyhang::trace {
namespace {

// As parts of the tables.
constexpr std::uint32_t kKeptForGood = 4;
constexpr std::uint32_t kFilledBeforeSweeps = 2;
constexpr std::uint32_t kKeptForRecords = 8;
constexpr std::uint32_t kAddedBetweenSweeps = 16;

constexpr std::uint64_t kRecordsThatKeepTheirLines = 1 << 15;
constexpr std::size_t kMainGroupsKept = 16;
constexpr std::uint64_t kLargestCommonEntry = 256;
constexpr EntryHead kHeadOfOrder{sizeof(OrderEntry), sizeof(OrderEntry), EntryKind::order};

EntryHead head_of_gap(std::uint64_t bytes) {
  return {static_cast<std::uint32_t>(bytes - sizeof(EntryHead)), 1, EntryKind::gap};
}

// Finds the entries that are needed. Any aligned word of one that equals a Ref holds that entry, so a new field needs
// no rule here. A word that only looks like a Ref costs a little space.
class Marking {
 public:
  struct Entry {
    Ref start;  // of its order, if it has one
    Ref ref;
    EntryHead head;
    std::uint64_t serial;
    bool is_needed;
  };

  Marking(const Writer& writer, Ref first, Ref end) : writer_(writer) {
    Entry next{first};
    for (std::uint64_t ref = first; ref < end; ref += next.head.entry_bytes()) {
      next.ref = static_cast<Ref>(ref);
      next.head = load(*reinterpret_cast<const EntryHead*>(writer.memory() + ref));
      if (ref + next.head.entry_bytes() > end) break;  // someone has scribbled over the tables
      if (next.head.kind == EntryKind::order) {
        next.serial = element<OrderEntry>(next).serial;
        continue;
      }
      if (const Ref owner = owner_of(next)) parts_.emplace(owner, next.ref);
      entries_.push_back(next);
      next.start = static_cast<Ref>(ref + next.head.entry_bytes());
      next.serial = 0;
    }
  }

  const std::vector<Entry>& entries() const { return entries_; }
  std::uint64_t needed_bytes() const { return needed_bytes_; }

  // An old entry of any other kind is needed for good.
  bool needs_a_holder(const Entry& entry) const {
    using enum EntryKind;
    if (entry.head.kind == creation) return load(element<CreationEntry>(entry).progress) != Progress::pending;
    constexpr std::array kKinds{text,   numbers,   site,     group,  channel, parameters,  layout, outputs, review,
                                shapes, exception, wrapping, module, source,  definitions, jumps,  frames};
    return std::ranges::count(kKinds, entry.head.kind) != 0;
  }

  void keep(Ref ref) {
    for (unvisited_.push_back(ref); !unvisited_.empty();) {
      Entry* entry = find(unvisited_.back());
      unvisited_.pop_back();
      if (entry == nullptr || entry->head.kind == EntryKind::gap || std::exchange(entry->is_needed, true)) continue;
      needed_bytes_ += entry->ref - entry->start + entry->head.entry_bytes();
      for (auto [part, last] = parts_.equal_range(entry->ref); part != last; ++part) unvisited_.push_back(part->second);
      using enum EntryKind;
      if (std::ranges::count(std::array{unfinished, text, numbers, jumps, stack}, entry->head.kind) != 0) continue;
      for (const Ref& word : std::span(&element<Ref>(*entry), entry->head.payload_bytes / sizeof(Ref))) {
        if (const Ref held = load(word); held != 0 && held % sizeof(EntryHead) == 0) unvisited_.push_back(held);
      }
    }
  }

  void keep_lines_of(const Record& record) {
    keep(load(record.site));
    keep(load(record.function));
    keep(load(record.detail));
    const Entry* module = find(load(record.model));
    if (module != nullptr && module->head.kind == EntryKind::module) keep(module->ref);
  }

  // An NCCL communicator knows its process group by name alone. The latest main groups are needed even if none does.
  void keep_groups_by_name() {
    std::unordered_map<std::string_view, const Entry*> latest;
    std::unordered_set<std::string_view> names;
    std::set<std::pair<std::uint64_t, Ref>> main_groups;
    for (const Entry& entry : entries_) {
      if (entry.head.kind != EntryKind::group) continue;
      const GroupEntry& group = element<GroupEntry>(entry);
      if (group.site != 0 && group.ranks == 0) main_groups.emplace(entry.serial, entry.ref);
      if (main_groups.size() > kMainGroupsKept) main_groups.erase(main_groups.begin());
      const Entry* text = find(group.name);
      if (text == nullptr) continue;
      const std::string_view name(&element<char>(*text), text->head.payload_bytes);
      if (group.site == 0 && entry.is_needed) names.insert(name);
      if (group.site != 0 && (latest[name] == nullptr || latest[name]->serial <= entry.serial)) latest[name] = &entry;
    }
    for (const auto& [serial, ref] : main_groups) keep(ref);
    for (const std::string_view name : names) {
      if (const Entry* group = latest[name]) keep(group->ref);
    }
  }

 private:
  template <typename Element>
  const Element& element(const Entry& entry) const {
    return *reinterpret_cast<const Element*>(writer_.memory() + entry.ref + sizeof(EntryHead));
  }

  // These name what they are part of, and nothing names them.
  Ref owner_of(const Entry& entry) const {
    switch (entry.head.kind) {
      case EntryKind::channel: return element<ChannelEntry>(entry).communicator;
      case EntryKind::review: return element<ReviewEntry>(entry).model;
      case EntryKind::source: return element<SourceEntry>(entry).model;
      default: return 0;
    }
  }

  Entry* find(Ref ref) {
    const auto found = std::ranges::lower_bound(entries_, ref, {}, &Entry::ref);
    return found != entries_.end() && found->ref == ref ? &*found : nullptr;
  }

  const Writer& writer_;
  std::vector<Entry> entries_;
  std::unordered_multimap<Ref, Ref> parts_;
  std::vector<Ref> unvisited_;
  std::uint64_t needed_bytes_ = 0;
};

}  // namespace

Recycler::Recycler(Writer& writer)
    : writer_(writer),
      first_(writer.header().tables_offset),
      capacity_(writer.header().tables_bytes),
      bytes_since_sweep_(capacity_),
      cursor_(first_) {}

EntryHead& Recycler::head_at(Ref ref) const { return *reinterpret_cast<EntryHead*>(writer_.memory_ + ref); }

void Recycler::retire(Ref ref) {
  if (ref < first_ + (capacity_ / kKeptForGood)) return;
  const std::scoped_lock lock(mutex_);
  retired_[ref] = load(writer_.header().sweeps);
}

std::uint32_t Recycler::free_bytes() const {
  return capacity_ - load(writer_.header().tables_used) + load(bytes_in_gaps_);
}

bool Recycler::sweep_if_due() {
  if (capacity_ - free_bytes() < capacity_ / kFilledBeforeSweeps) return false;
  const std::scoped_lock lock(mutex_);
  if (bytes_since_sweep_ < capacity_ / kAddedBetweenSweeps) return false;
  if (serial_at_sweep_ == 0) {
    store(writer_.recycler_, this);
  } else {
    sweep();
  }
  fetch_add(writer_.header().sweeps, 1);
  serial_at_sweep_ = next_serial_;
  bytes_since_sweep_ = 0;
  return true;
}

void Recycler::sweep() {
  Header& header = writer_.header();
  Marking marking(writer_, first_, first_ + std::min(load(header.tables_used), capacity_));
  for (const Marking::Entry& entry : marking.entries()) {
    const auto retired = retired_.find(entry.ref);
    const bool is_settled =
        retired != retired_.end() ? retired->second != header.sweeps : marking.needs_a_holder(entry);
    if (!is_settled || entry.serial >= serial_at_sweep_ || entry.ref < first_ + (capacity_ / kKeptForGood))
      marking.keep(entry.ref);
  }
  const std::uint64_t records = load(header.records_begun);
  const std::uint64_t most_bytes = marking.needed_bytes() + (capacity_ / kKeptForRecords);
  for (std::uint64_t age = 1;
       age <= std::min(records, kRecordsThatKeepTheirLines) && marking.needed_bytes() < most_bytes; ++age)
    marking.keep_lines_of(writer_.slot(records - age));
  marking.keep_groups_by_name();

  fetch_add(header.sweeps, 1);  // before as well as after, for a reader whose copy overlaps either end
  std::uint32_t bytes_in_gaps = 0;
  Ref gap = 0;
  for (const Marking::Entry& entry : marking.entries()) {
    if (entry.is_needed) {
      gap = 0;
      continue;
    }
    if (gap == 0) gap = entry.start;
    const std::uint64_t end = entry.ref + entry.head.entry_bytes();
    store(head_at(gap), head_of_gap(end - gap));
    // A reader that meets a head half written then finds no old bytes to take for one.
    const std::uint64_t stale = std::max<std::uint64_t>(entry.start, gap + sizeof(EntryHead));
    std::memset(writer_.memory_ + stale, 0, end - stale);
    bytes_in_gaps += end - entry.start;
    retired_.erase(entry.ref);
  }
  store(bytes_in_gaps_, bytes_in_gaps);
  cursor_ = first_;
}

Ref Recycler::find_gap(std::uint64_t bytes) {
  const std::uint64_t end = first_ + std::min(load(writer_.header().tables_used), capacity_);
  for (std::uint64_t ref = cursor_; ref < end;) {
    const EntryHead head = load(head_at(static_cast<Ref>(ref)));
    const std::uint64_t next = ref + head.entry_bytes();
    if (next > end) break;
    if (head.kind == EntryKind::gap && head.entry_bytes() >= bytes) return static_cast<Ref>(ref);
    if (ref == cursor_ && (head.kind != EntryKind::gap || head.entry_bytes() < kLargestCommonEntry))
      cursor_ = static_cast<Ref>(next);
    ref = next;
  }
  const EntryHead* added = writer_.reserve(head_of_gap(bytes));
  if (added == nullptr) return 0;
  fetch_add(bytes_in_gaps_, bytes);
  return writer_.ref_of(added + 1);
}

// The gap's own head changes last, so that the tables can be read at every moment.
EntryHead* Recycler::reserve(EntryHead head) {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t bytes = kHeadOfOrder.entry_bytes() + head.entry_bytes();
  const Ref gap = find_gap(bytes);
  if (gap == 0) return nullptr;
  if (const std::uint64_t room = load(head_at(gap)).entry_bytes(); room > bytes)
    store(head_at(gap + bytes), head_of_gap(room - bytes));
  EntryHead& place = head_at(gap + kHeadOfOrder.entry_bytes());
  store(place, head);
  const OrderEntry order{next_serial_++, load(writer_.header().records_begun)};
  std::memcpy(writer_.memory_ + gap + sizeof(EntryHead), &order, sizeof order);
  store(head_at(gap), kHeadOfOrder);
  store(bytes_in_gaps_, bytes_in_gaps_ - bytes);
  bytes_since_sweep_ += bytes;
  return &place;
}

}  // namespace whyhang::trace
