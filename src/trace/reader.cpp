#include "trace/reader.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <string>
#include <unordered_set>

#include "trace/device_entries.h"

namespace whyhang::trace {
namespace {

[[noreturn]] void fail(const std::filesystem::path& path, const std::string& problem) {
  throw ReadError(path, problem);
}

[[noreturn]] void fail_damaged(const std::filesystem::path& path, const std::string& where) {
  fail(path, "is damaged in its " + where + "; copy it again");
}

class File {
 public:
  explicit File(const std::filesystem::path& path)
      : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor_ < 0) fail_with_errno();
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() { close(descriptor_); }

  std::vector<std::byte> read(std::uint64_t offset, std::uint64_t size) const {
    std::vector<std::byte> bytes(size);
    for (std::uint64_t done = 0; done < size;) {
      const ssize_t got = pread(descriptor_, bytes.data() + done, size - done, static_cast<off_t>(offset + done));
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) fail_with_errno();
      if (got == 0) fail_truncated(offset + size);
      done += got;
    }
    return bytes;
  }

  Header header() const {
    const auto start = read(0, std::min<std::uint64_t>(size(), sizeof(Header)));
    Header header{};
    std::ranges::copy(start, reinterpret_cast<std::byte*>(&header));
    if (std::memcmp(header.magic.data(), kMagic.data(), std::min(start.size(), kMagic.size())) != 0) {
      fail(path_, "is not a whyhang trace; give the folder that WHYHANG_DIR or -o named");
    }
    if (start.size() < sizeof(Header)) fail_truncated(kHeaderBytes);
    if (header.oldest_reader > kVersion) {
      fail(path_, "needs a reader of trace format " + std::to_string(header.oldest_reader) + " and this one reads " +
                      std::to_string(kVersion) + "; upgrade whyhang");
    }
    if (header.version < kFirstReleasedVersion)
      fail(path_,
           "is of trace format " + std::to_string(header.version) + ", which no release wrote; record the job again");
    if (header.tables_offset < sizeof(Header) || header.record_bytes < kMinRecordBytes ||
        header.record_bytes % 8 != 0 || !std::has_single_bit(header.ring_records) ||
        header.tables_used > header.tables_bytes ||
        std::uint64_t{header.tables_offset} + header.tables_bytes > header.ring_offset) {
      fail_damaged(path_, "header");
    }
    if (size() < header.file_bytes()) fail_truncated(header.file_bytes());
    if (header.is_in_exec != 0 && header.state == ProcessState::recording && !locked())
      header.state = ProcessState::exited;
    return header;
  }

  bool locked() const {
    struct flock lock{};
    lock.l_type = F_RDLCK;
    return fcntl(descriptor_, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  }

 private:
  std::uint64_t size() const {
    struct stat status{};
    if (fstat(descriptor_, &status) != 0) fail_with_errno();
    return status.st_size;
  }
  [[noreturn]] void fail_with_errno() const {
    fail(path_, std::string("cannot be read: ") + std::strerror(errno) + "; check the path and its permissions");
  }
  [[noreturn]] void fail_truncated(std::uint64_t expected) const {
    fail(path_,
         "is truncated (" + std::to_string(size()) + " of " + std::to_string(expected) + " bytes); copy it again");
  }

  std::filesystem::path path_;
  int descriptor_;
};

}  // namespace

Header read_header(const std::filesystem::path& path) { return File(path).header(); }

std::vector<std::pair<Ref, WorldEntry>> read_worlds(const std::filesystem::path& path, const Header& header) {
  if (header.latest_world == 0) return {};
  const File file(path);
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

std::filesystem::path live_file_behind(const std::filesystem::path& path, const Header& header) {
  std::filesystem::path live(text_of(header.live_path));
  return live.filename() == path.filename() && live != path ? live : std::filesystem::path();
}

Trace::Trace(const std::filesystem::path& path, std::uint64_t wanted_records) {
  constexpr int kMaxTries = 16;
  for (int tries = 1; !copy_once(path, wanted_records, tries == kMaxTries); ++tries) {
    records_.clear();
    torn_records_ = 0;
  }
}

// The header is read first, so a process that it shows as exited has final counters. The ring is read last, so it has
// the calls that the counters count. False if the writer was dropping entries or reusing their space meanwhile.
bool Trace::copy_once(const std::filesystem::path& path, std::uint64_t wanted_records, bool is_last_try) {
  const File file(path);
  locked_by_writer_ = file.locked();
  header_ = file.header();
  is_snapshot_ = !text_of(header_.live_path).empty() && path != text_of(header_.live_path);
  tables_ = file.read(header_.tables_offset, header_.tables_used);
  const bool is_indexed = index_tables();
  const Header later = file.header();
  if (!is_indexed && (later.sweeps == 0 || is_last_try)) fail_damaged(path, "tables");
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

  if (!std::ranges::is_sorted(records_, {}, &Record::stamp)) std::ranges::sort(records_, {}, &Record::stamp);
  if (header_.sweeps == 0) return true;
  for (Record& record : records_) forget_dropped_entries(record);
  return is_last_try || file.header().sweeps == header_.sweeps;
}

void Trace::forget_dropped_entries(Record& record) const {
  for (Ref* ref : {&record.subject, &record.site, &record.function, &record.model, &record.detail}) {
    const auto entry = std::ranges::lower_bound(entries_, *ref, {}, &Entry::ref);
    if (entry != entries_.end() && entry->ref == *ref && entry->records_before > record.sequence()) *ref = 0;
  }
  record.checksum = record.checksum_for(record.sequence());
}

bool Trace::is_unfinished(const Record& record) const {
  if (record.progress() == Progress::pending || record.progress() == Progress::failed) return true;
  const std::optional<TimelineEntry> timeline = get<TimelineEntry>(record.end.timeline);
  return timeline && !is_at_least(timeline->progress, record.end.value);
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

bool Trace::index_tables() {
  entries_.clear();
  in_order_.clear();
  OrderEntry order{};
  for (std::uint64_t offset = 0; offset < tables_.size();) {
    EntryHead head{};
    std::memcpy(&head, &tables_[offset], std::min<std::size_t>(sizeof head, tables_.size() - offset));
    if (head.element_bytes == 0 || offset + head.entry_bytes() > tables_.size()) return false;
    const Entry entry{static_cast<Ref>(header_.tables_offset + offset), head, order.records_begun};
    offset += head.entry_bytes();
    if (head.kind == EntryKind::order) {
      std::memcpy(&order, payload(entry), std::min<std::size_t>(sizeof order, head.payload_bytes));
      continue;
    }
    entries_.push_back(entry);
    in_order_.push_back({head.kind, std::exchange(order, {}).serial, entry.ref});
  }
  std::ranges::sort(in_order_);
  return true;
}

void Trace::keep_whole_records(std::span<const std::byte> ring) {
  if (ring.empty()) return;
  // A record of an earlier format is padded with zeros. One of a later format is checked whole, and then cut.
  std::vector<std::uint64_t> words(std::max<std::size_t>(header_.record_bytes, sizeof(Record)) / 8);
  for (std::size_t slot = 0; slot < ring.size() / header_.record_bytes; ++slot) {
    std::memcpy(words.data(), &ring[slot * header_.record_bytes], header_.record_bytes);
    Record record{};
    std::memcpy(static_cast<void*>(&record), words.data(), sizeof record);
    if (record.stamp == 0 || record.checksum != Record::checksum_of(words, record.sequence())) {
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
