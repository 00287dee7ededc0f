#include "trace/snapshots/host_file_writer.h"

#include <sys/resource.h>

#include <ctime>

#include "trace/snapshots/summary.h"

namespace whyhang::trace {
namespace {

constexpr std::uint64_t kSecondNs = 1'000'000'000;

std::uint64_t nanoseconds_of(const timespec& time) { return (time.tv_sec * kSecondNs) + time.tv_nsec; }

bool write_bytes(const Descriptor& file, std::span<const std::byte> bytes, std::uint64_t offset) {
  // Writing a larger file would end the job with SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes.size() > limit.rlim_cur) {
    errno = EFBIG;
    return false;
  }
  return bytes.empty() || file.write_at(bytes.data(), bytes.size(), static_cast<off_t>(offset));
}

void append_directory_entry(Bytes& directory, DirectoryEntry entry, const Header& header, const Tables& tables) {
  std::pmr::vector<ListedWorld> worlds(directory.get_allocator());
  const std::size_t most_worlds = std::min<std::size_t>(UINT16_MAX, tables.bytes().size() / sizeof(ListedWorld));
  for (Ref ref = header.latest_world; tables.find<WorldEntry>(ref) != nullptr && worlds.size() < most_worlds;
       ref = worlds.back().world.previous)
    worlds.push_back({ref, *tables.find<WorldEntry>(ref)});
  std::ranges::reverse(worlds);

  const std::size_t start = directory.size();
  directory.resize(start + sizeof entry);
  append(directory, std::as_bytes(std::span(worlds)));
  ListedProcess::for_each_text(header, [&](const auto& field) {
    append(directory, std::as_bytes(std::span(text_of(field))));
    directory.emplace_back();
  });
  directory.resize(padded(directory.size()));
  entry.entry_bytes = directory.size() - start;
  entry.fixed_bytes = sizeof entry;
  entry.worlds = worlds.size();
  std::ranges::copy(bytes_of_value(header).first(kHeaderStartBytes), entry.header_start.begin());
  std::ranges::copy(bytes_of_value(header).subspan(kHeaderEndOffset), entry.header_end.begin());
  std::memcpy(&directory[start], &entry, sizeof entry);
}

}  // namespace

// Writes histories at the end of a file, and then a directory of them.
class HostFileWriter::Appender {
 public:
  Appender(const Descriptor& file, std::uint64_t end, std::uint32_t serial, Arena& arena)
      : file_(file), end_(padded(end)), serial_(serial), directory_(arena.resource()), summaries_(arena.resource()) {}

  bool has_failed() const { return has_failed_; }

  // Copies in the order in which a reader reads.
  bool add_snapshot(const LiveTrace& trace, Snapshot& snapshot) {
    Arena arena;
    Header header;
    if (!trace.read(header) || !note_time_of_filing(trace, header)) return false;
    const Tables tables(trace, header, arena);
    snapshot.fingerprint = fingerprint_of(header, tables);
    snapshot.records_begun = header.records_begun;
    if (!tables.is_read() || !trace.read(&header.records_begun, sizeof(std::uint64_t), offsetof(Header, records_begun)))
      return false;

    Header stored = header;
    stored.tables_bytes = header.tables_used;
    stored.ring_offset = header.tables_offset + header.tables_used;
    stored.ring_records = std::bit_ceil(std::min<std::uint64_t>(header.records_begun, header.ring_records));
    Summarizer summarizer(header, tables, arena);
    const auto copy_records = [&](std::uint64_t sequence, std::span<const Record> records) {
      const std::uint64_t offset = stored.ring_offset + (sequence % stored.ring_records * sizeof(Record));
      for (const Record& record : records) {
        if (is_whole(record, sequence++)) summarizer.add(record);
      }
      return write(std::as_bytes(records), offset);
    };
    std::uint32_t sweeps = 0;
    if (!write(bytes_of_value(stored), 0) || !write(tables.bytes(), stored.tables_offset) ||
        !trace.read_ring(header, 0, arena, copy_records) ||
        !trace.read(&sweeps, sizeof sweeps, offsetof(Header, sweeps)) || sweeps != header.sweeps)
      return false;

    const std::size_t before = summaries_.size();
    summarizer.append_summary_to(summaries_);
    snapshot.is_waiting = summarizer.is_waiting();
    append_directory_entry(directory_,
                           {.history_offset = end_,
                            .history_bytes = stored.file_bytes(),
                            .state_digest = summarizer.state_digest(),
                            .serial = serial_,
                            .summary_bytes = static_cast<std::uint32_t>(summaries_.size() - before),
                            .is_joining = summarizer.is_joining()},
                           stored, tables);
    end_ += stored.file_bytes();
    return true;
  }

  // Its history is copied if it stands in `another` file.
  void keep(const ListedProcess& process, std::span<const std::byte> summary, const Descriptor* another) {
    DirectoryEntry entry = process.entry();
    if (another != nullptr) {
      Arena arena;
      const std::span buffer = arena.take<std::byte>(std::min<std::uint64_t>(entry.history_bytes, 1U << 20U));
      for (std::uint64_t done = 0; done < entry.history_bytes && !has_failed_; done += buffer.size()) {
        const std::span piece = buffer.first(std::min(buffer.size(), entry.history_bytes - done));
        has_failed_ = another->read_at(piece.data(), piece.size(), static_cast<off_t>(entry.history_offset + done)) !=
                          std::ssize(piece) ||
                      !write(piece, done);
      }
      entry.history_offset = std::exchange(end_, end_ + entry.history_bytes);
    }
    append(directory_, bytes_of_value(entry));
    append(directory_, process.bytes().subspan(sizeof entry));
    append(summaries_, summary);
  }

  bool finish(Beat& beat) {
    beat.serial = serial_;
    beat.directory_offset = end_;
    beat.directory_bytes = directory_.size();
    beat.summaries_bytes = summaries_.size();
    append(directory_, summaries_);
    return write(directory_, 0);
  }

 private:
  bool write(std::span<const std::byte> bytes, std::uint64_t offset) {
    has_failed_ = has_failed_ || !write_bytes(file_, bytes, end_ + offset);
    return !has_failed_;
  }

  // Touching the file shows the time on its server.
  bool note_time_of_filing(const LiveTrace& trace, Header& header) {
    if (header.filed_unix_time_ns != 0) return true;
    if (!server_ahead_ns_) {
      struct stat status{};
      timespec now{};
      futimens(file_.get(), nullptr);
      has_failed_ = has_failed_ || fstat(file_.get(), &status) != 0;
      if (has_failed_) return false;
      clock_gettime(CLOCK_MONOTONIC, &now);
      server_ahead_ns_ = nanoseconds_of(status.st_mtim) - nanoseconds_of(now);
    }
    header.filed_unix_time_ns = header.started_ns + *server_ahead_ns_;
    trace.write(&header.filed_unix_time_ns, sizeof(std::uint64_t), offsetof(Header, filed_unix_time_ns));
    return true;
  }

  const Descriptor& file_;
  std::uint64_t end_;
  std::uint32_t serial_;
  Bytes directory_;
  Bytes summaries_;
  std::optional<std::uint64_t> server_ahead_ns_;
  bool has_failed_ = false;
};

HostFileWriter::HostFileWriter(const char* path, Arena& arena)
    : arena_(arena),
      place_(path),
      file_(place_.open(O_RDWR)),
      conditions_(arena.resource()),
      processes_(arena.resource()) {
  std::array<std::byte, kConditionsOffset + kMaxProcessesOfAHostFile> buffer;
  const bool is_to_be_replaced = !file_ && (errno == ENOENT || errno == ELOOP || errno == kStrangersLink);
  const ssize_t size = file_ ? file_.read_at(buffer.data(), buffer.size()) : -1;
  if (size < 0 && !is_to_be_replaced) error_ = errno;
  const std::span front = std::span(buffer).first(std::max<ssize_t>(size, 0));
  if (beat_in(front).empty()) return;
  beat_ = value_in<Beat>(front, kBeatOffset);
  for (std::size_t slot = 0; slot < beat_.processes; ++slot)
    conditions_.push_back(value_in<Condition>(front, kConditionsOffset + slot));
}

std::span<const ListedProcess> HostFileWriter::processes() {
  if (!listed_.empty() || conditions_.empty()) return processes_;
  listed_ = arena_.take<std::byte>(std::size_t{beat_.directory_bytes} + beat_.summaries_bytes);
  const ssize_t size = file_.read_at(listed_.data(), listed_.size(), static_cast<off_t>(beat_.directory_offset));
  if (size < 0) error_ = errno;
  if (size != std::ssize(listed_)) return {};
  std::uint64_t summaries_bytes = 0;
  for (std::span rest = listed_.first(beat_.directory_bytes); ListedProcess(rest).is_whole();
       rest = rest.subspan(processes_.back().bytes().size()))
    summaries_bytes += processes_.emplace_back(rest).entry().summary_bytes;
  if (processes_.size() != conditions_.size() || summaries_bytes != beat_.summaries_bytes) processes_.clear();
  return processes_;
}

bool HostFileWriter::write_beat(const Descriptor& file, std::span<const std::byte> counters, bool with_head) {
  beat_.processes = conditions_.size();
  Bytes front(arena_.resource());
  append(front, bytes_of_value(HostFileHead{}));
  append(front, bytes_of_value(beat_));
  append(front, std::as_bytes(std::span(conditions_)));
  const std::uint32_t checksum = checksum_of(std::span(front).subspan(kBeatOffset));
  std::memcpy(&front[kBeatOffset], &checksum, sizeof checksum);
  if (front.size() + counters.size() <= kFrontBytes) append(front, counters);
  const std::size_t first = with_head ? 0 : kBeatOffset;
  return write_bytes(file, std::span(front).subspan(first), first);
}

bool HostFileWriter::beat(std::uint64_t time_ns, std::uint16_t period_ms, std::span<const std::byte> counters) {
  beat_.time_ns = time_ns;
  beat_.period_ms = period_ms;
  errno = ENOENT;
  return !conditions_.empty() && write_beat(file_, counters, false) && file_.close();
}

// The file is written anew once most of it is out of use.
bool HostFileWriter::add_snapshots(const TraceSources& sources, std::span<Snapshot> snapshots, std::uint64_t time_ns,
                                   std::uint16_t period_ms) {
  const std::span<const ListedProcess> earlier = processes();
  const auto snapshot_of = [&](const ListedProcess& process) {
    return std::ranges::find_if(snapshots, [&](const Snapshot& snapshot) {
      return snapshot.pid == process.pid() && snapshot.started_unix_time_ns == process.started_unix_time_ns();
    });
  };
  std::uint64_t kept_bytes = 0;
  for (const ListedProcess& process : earlier)
    kept_bytes += snapshot_of(process) == snapshots.end() ? process.entry().history_bytes : 0;
  const std::uint64_t end = beat_.directory_offset + listed_.size();
  const bool is_new_file = earlier.empty() || end > kFrontBytes + (2 * kept_bytes);

  // A reader must not take a file that was deleted and made again for the one that it has read.
  Beat beat{.serial = earlier.empty() ? static_cast<std::uint32_t>(Hash().add(time_ns).value()) : beat_.serial,
            .time_ns = time_ns,
            .period_ms = period_ms};
  std::pmr::vector<Condition> conditions(arena_.resource());
  const auto fill = [&](const Descriptor& file) {
    Appender appender(file, is_new_file ? kFrontBytes : end, beat.serial + 1, arena_);
    const auto add = [&](Snapshot& snapshot) {
      snapshot.slot = conditions.size();
      snapshot.is_made = appender.add_snapshot(sources.open(snapshot.source), snapshot);
      if (snapshot.is_made) conditions.push_back(snapshot.condition);
      return snapshot.is_made;
    };
    std::span<const std::byte> summaries = listed_.subspan(earlier.empty() ? 0 : beat_.directory_bytes);
    for (const ListedProcess& process : earlier) {
      if (const auto snapshot = snapshot_of(process); snapshot == snapshots.end() || !add(*snapshot)) {
        appender.keep(process, summaries.first(process.entry().summary_bytes), is_new_file ? &file_ : nullptr);
        conditions.push_back(conditions_[conditions.size()]);
      }
      summaries = summaries.subspan(process.entry().summary_bytes);
    }
    for (Snapshot& snapshot : snapshots) {
      const auto is_its = [&](const ListedProcess& process) {
        return std::to_address(snapshot_of(process)) == &snapshot;
      };
      if (std::ranges::none_of(earlier, is_its) && conditions.size() < kMaxProcessesOfAHostFile) add(snapshot);
    }
    // A file server may store writes in any order, and the beat must not come before what it points at.
    if (!appender.finish(beat) || (!is_new_file && syscall(SYS_fdatasync, file.get()) != 0)) return false;
    std::swap(beat_, beat);
    std::swap(conditions_, conditions);
    return write_beat(file, {}, is_new_file);
  };
  if (is_new_file ? place_.replace(fill) : fill(file_) && file_.close()) return true;
  for (Snapshot& snapshot : snapshots) snapshot.is_made = false;
  return false;
}

bool HostFileWriter::set_termination(std::size_t slot, Termination termination) {
  constexpr std::size_t kPlace =
      offsetof(DirectoryEntry, header_end) + offsetof(Header, termination) - kHeaderEndOffset;
  const std::uint64_t entry = beat_.directory_offset + (processes()[slot].bytes().data() - listed_.data());
  ++beat_.serial;
  return write_bytes(file_, bytes_of_value(termination), entry + kPlace) && syscall(SYS_fdatasync, file_.get()) == 0 &&
         beat(beat_.time_ns, beat_.period_ms);
}

}  // namespace whyhang::trace
