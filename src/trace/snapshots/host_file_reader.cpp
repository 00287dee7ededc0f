#include "trace/snapshots/host_file_reader.h"

namespace whyhang::trace {

std::optional<HostFile> HostFile::read(const File& file, const HostFile* earlier) {
  // Most files have few processes, and a wide job has many files.
  std::vector<std::byte> front = file.read_start(kHeaderBytes);
  if (!value_in<HostFileHead>(front).is_of_a_host_file()) return std::nullopt;
  if (beat_in(front).empty()) file.fail_damaged("header");
  HostFile host;
  host.beat_ = value_in<Beat>(front, kBeatOffset);
  host.modified_ = file.modified_unix_time();
  host.conditions_.resize(host.beat_.processes);
  for (std::size_t slot = 0; slot < host.size(); ++slot)
    host.conditions_[slot] = value_in<Condition>(front, kConditionsOffset + slot);
  const std::size_t counters = kConditionsOffset + host.size();
  const std::size_t end = counters + sizeof(CountersHead) + host.size() +
                          (value_in<CountersHead>(front, counters).milestones * sizeof(Milestone));
  if (end > front.size() && end <= std::min(kFrontBytes, file.size())) front = file.read(0, end);
  if (end <= front.size()) host.read_counters(std::span(front).first(end).subspan(counters));

  if (earlier != nullptr && earlier->beat_.serial == host.beat_.serial && earlier->size() == host.size()) {
    host.directory_ = earlier->directory_;
  } else {
    host.read_directory(file);
  }
  return host;
}

void HostFile::read_counters(std::span<const std::byte> bytes) {
  const auto head = value_in<CountersHead>(bytes);
  if (head.checksum != checksum_of(bytes)) return;
  counters_.minute = head.minute;
  for (std::size_t index = 0; index < head.milestones; ++index)
    counters_.milestones.push_back(value_in<Milestone>(bytes, sizeof head + (index * sizeof(Milestone))));
  for (const std::byte share : bytes.last(size())) counters_.shares.push_back(static_cast<std::uint8_t>(share));
}

void HostFile::read_directory(const File& file) {
  const File listed = file.part(beat_.directory_offset, std::uint64_t{beat_.directory_bytes} + beat_.summaries_bytes);
  const auto directory = std::make_shared<Directory>(Directory{file.path(), listed.read(0, beat_.directory_bytes), {}});
  directory->processes.reserve(size());
  std::uint64_t summaries_bytes = 0;
  for (std::span<const std::byte> rest = directory->bytes; directory->processes.size() < size();) {
    const ListedProcess& process = directory->processes.emplace_back(rest);
    if (!process.is_whole()) file.fail_damaged("directory");
    summaries_bytes += process.entry().summary_bytes;
    rest = rest.subspan(process.bytes().size());
  }
  if (summaries_bytes != beat_.summaries_bytes) file.fail_damaged("directory");
  directory_ = directory;
}

std::optional<std::size_t> HostFile::slot_of(const ListedProcess& wanted) const {
  for (std::size_t slot = 0; slot < size(); ++slot) {
    if (process(slot).pid() == wanted.pid() && process(slot).started_unix_time_ns() == wanted.started_unix_time_ns())
      return slot;
  }
  return std::nullopt;
}

// Nothing that a process which has moved on was waiting for can be said to have lasted, as after a stop.
Header HostFile::header(std::size_t slot) const {
  Header header{};
  process(slot).unpack(header);
  const Condition now = condition(slot);
  if (now.beats && (now.is_current || now.has_moved_on))
    header.heartbeat_ns = std::max(header.heartbeat_ns, beat_.time_ns);
  if (now.has_moved_on) header.resumed_ns = header.heartbeat_ns;
  if (header.state == ProcessState::recording && header.is_in_exec != 0) header.state = ProcessState::exited;
  if (header.state == ProcessState::recording && now.gave_up) header.state = ProcessState::gave_up;
  return header;
}

std::uint64_t HostFile::outdated_ns(std::size_t slot) const {
  const auto copied_ns = value_in<std::uint64_t>(process(slot).entry().header_end);
  return condition(slot).has_moved_on ? beat_.time_ns - std::min(beat_.time_ns, copied_ns) : 0;
}

Trace HostFile::history(const File& file, std::size_t slot, std::uint64_t wanted_records) const {
  const DirectoryEntry& entry = process(slot).entry();
  Trace trace(file.part(entry.history_offset, entry.history_bytes), wanted_records);
  trace.follow(header(slot));
  return trace;
}

std::vector<std::byte> HostFile::read_summaries(const File& file) const {
  return file.read(beat_.directory_offset + beat_.directory_bytes, beat_.summaries_bytes);
}

Trace HostFile::summary(std::span<const std::byte> summaries, std::size_t slot) const {
  for (std::size_t before = 0; before < slot; ++before)
    summaries = summaries.subspan(process(before).entry().summary_bytes);
  const std::span bytes = summaries.first(process(slot).entry().summary_bytes);
  const auto head = value_in<SummaryHead>(bytes);
  const std::size_t refs_bytes = std::size_t{head.entries} * sizeof(Ref);
  const std::size_t tables = sizeof head + padded(refs_bytes);
  const std::size_t records = tables + head.tables_bytes;
  Header own = header(slot);
  own.record_bytes = head.record_bytes;
  std::optional<Trace> trace;
  if (head.record_bytes >= kMinRecordBytes && head.record_bytes % 8 == 0 && records <= bytes.size() &&
      std::uint64_t{head.records} * head.record_bytes == bytes.size() - records) {
    trace = Trace::from_parts(own, bytes.subspan(sizeof head, refs_bytes), bytes.subspan(tables, head.tables_bytes),
                              bytes.subspan(records));
  }
  if (!trace) throw ReadError(path(), "is damaged in its summaries; copy it again");
  return std::move(*trace);
}

}  // namespace whyhang::trace
