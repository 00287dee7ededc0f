// Reads a trace of a living or dead writer. It copies the file, so nothing that happens to it later can fault.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "trace/entries.h"
#include "trace/file.h"

namespace whyhang::trace {

Header read_header(const std::filesystem::path& path);
// Oldest first, and without a read of the other tables.
std::vector<std::pair<Ref, WorldEntry>> read_worlds(const File& file, const Header& header);

class Trace {
 public:
  static constexpr std::uint64_t kAllRecords = ~std::uint64_t{0};

  // Reads the latest `wanted_records`, and earlier ones for as long as their calls are unfinished.
  explicit Trace(const File& file, std::uint64_t wanted_records = kAllRecords);
  explicit Trace(const std::filesystem::path& path, std::uint64_t wanted_records = kAllRecords)
      : Trace(File(path), wanted_records) {}
  // Of some entries, with the Ref of each, and some records. None if they are damaged, or have frames or jumps.
  static std::optional<Trace> from_parts(const Header& header, std::span<const std::byte> refs,
                                         std::span<const std::byte> entries, std::span<const std::byte> records);

  // For a snapshot: takes over what its host has told of the process since.
  void follow(const Header& later);

  const Header& header() const { return header_; }
  // A copy, made for a network file system, of a file that is mapped elsewhere.
  bool is_snapshot() const { return is_snapshot_; }
  // Whether the writer's process still exists. Only its own host can tell.
  bool locked_by_writer() const { return locked_by_writer_; }
  // Whole records of known kinds, oldest first.
  const std::vector<Record>& records() const { return records_; }
  std::size_t torn_records() const { return torn_records_; }

  bool is_unfinished(const Record& record) const;
  // A whole trace file, with these records only and that `live_path`.
  std::string excerpt(std::span<const Record> records, std::string_view live_path) const;

  // A Ref that names no finished entry of the asked kind gives nothing.
  std::string_view text(Ref ref) const;
  template <typename Element>
  bool has(Ref ref) const {
    constexpr auto kKind = static_cast<std::size_t>(kKindOf<Element>);
    return first_of_kind_[kKind] != first_of_kind_[kKind + 1] && find(ref, kKindOf<Element>) != nullptr;
  }
  template <typename Element>
  std::vector<Element> array(Ref ref) const {
    const Entry* entry = find(ref, kKindOf<Element>);
    if (entry == nullptr) return {};
    const std::size_t stride = entry->head.element_bytes;
    std::vector<Element> elements(entry->head.payload_bytes / stride);
    for (std::size_t index = 0; index < elements.size(); ++index) {
      std::memcpy(static_cast<void*>(&elements[index]), payload(*entry) + (index * stride),
                  std::min(stride, sizeof(Element)));
    }
    return elements;
  }
  template <typename Element>
  std::optional<Element> get(Ref ref) const {
    const Entry* entry = find(ref, kKindOf<Element>);
    return entry != nullptr && entry->has_an_element() ? std::optional(first_element<Element>(*entry)) : std::nullopt;
  }
  // Every entry of one kind, in the order of writing, each as its Ref and its first element.
  template <typename Element>
  std::vector<std::pair<Ref, Element>> all() const {
    constexpr auto kKind = static_cast<std::size_t>(kKindOf<Element>);
    std::vector<std::pair<Ref, Element>> found;
    found.reserve(first_of_kind_[kKind + 1] - first_of_kind_[kKind]);
    for (std::size_t place = first_of_kind_[kKind]; place < first_of_kind_[kKind + 1]; ++place) {
      const Entry& entry = entries_[in_order_[place]];
      if (entry.has_an_element()) found.emplace_back(entry.ref, first_element<Element>(entry));
    }
    return found;
  }

 private:
  struct Entry {
    Ref ref;
    std::uint32_t offset;  // in `tables_`
    EntryHead head;
    OrderEntry order;

    bool has_an_element() const { return head.payload_bytes >= head.element_bytes; }
  };

  Trace() = default;

  bool copy_once(const File& file, std::uint64_t wanted_records, bool is_last_try);
  bool index_tables(std::span<const std::byte> refs);
  void keep_whole_records(std::span<const std::byte> ring);
  void put_records_in_order();
  void forget_dropped_entries(Record& record) const;
  const Entry* find(Ref ref, EntryKind kind) const;
  const std::byte* payload(const Entry& entry) const { return tables_.data() + entry.offset + sizeof(EntryHead); }
  template <typename Element>
  Element first_element(const Entry& entry) const {
    Element element{};
    if (entry.head.element_bytes >= sizeof element) {
      std::memcpy(static_cast<void*>(&element), payload(entry), sizeof element);
    } else {
      std::memcpy(static_cast<void*>(&element), payload(entry), entry.head.element_bytes);
    }
    return element;
  }

  Header header_{};
  bool locked_by_writer_ = false;
  bool is_snapshot_ = false;

  std::vector<std::byte> tables_;
  std::vector<Entry> entries_;
  std::vector<std::uint32_t> in_order_;  // the places in `entries_`, kind by kind
  std::array<std::uint32_t, static_cast<std::size_t>(kLastEntryKind) + 2> first_of_kind_{};
  std::vector<Record> records_;
  std::size_t torn_records_ = 0;
};

}  // namespace whyhang::trace
