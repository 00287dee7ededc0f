#include "analyzer/ingest/trace/trace_opener.h"

#include <algorithm>

namespace whyhang {
namespace {

Seconds period_of(const trace::HostFile& host) { return host.beat().period_ms / 1e3; }

}  // namespace

// A host is alive if its beat has lately been seen to change. One that beats seldom is also alive if another is, and
// its file is no older than it has promised.
void TraceOpener::note_beats(const JobFiles& files) {
  constexpr Seconds kSlack = 2;
  const Clock::time_point now = Clock::now();
  std::vector<std::pair<const trace::HostFile*, KnownHost*>> hosts;
  std::uint64_t newest = 0;
  bool is_any_alive = false;
  is_any_joining_ = std::ranges::any_of(files, [](const TraceLocation& location) {
    return location.host() == nullptr || location.host()->process(location.slot()).entry().is_joining != 0;
  });
  for (const TraceLocation& location : files) {
    const trace::HostFile* host = location.host();
    if (host == nullptr || (!hosts.empty() && hosts.back().first == host)) continue;
    KnownHost& known = hosts_[host->path().native()];
    hosts.emplace_back(host, &known);
    const std::uint64_t before = std::exchange(known.beat_ns, host->beat().time_ns);
    if (before != 0 && before != known.beat_ns) known.beat_changed = now;
    known.is_alive = known.beat_changed &&
                     std::chrono::duration<Seconds>(now - *known.beat_changed).count() <= period_of(*host) + kSlack;
    is_any_alive = is_any_alive || known.is_alive;
    newest = std::max(newest, host->modified_unix_time());
  }
  for (const auto& [host, known] : hosts) {
    const bool is_punctual = static_cast<Seconds>(newest - host->modified_unix_time()) <= period_of(*host) + kSlack;
    known->is_alive = known->is_alive || (is_any_alive && is_punctual);
  }
}

// Without a file, it takes only what is known already.
void TraceOpener::take(const trace::HostFile& host, std::size_t slot, const trace::File* file,
                       std::optional<std::uint64_t> wanted_records, KnownHost& known, OpenedTrace& opened) const {
  if (wanted_records) {
    known.histories.resize(std::max(known.histories.size(), host.size()));
    KnownHistory& history = known.histories[slot];
    if (const std::uint32_t serial = host.process(slot).entry().serial; !history.trace || history.serial != serial) {
      if (file == nullptr) return;
      history = {serial, std::make_shared<trace::Trace>(host.history(*file, slot, *wanted_records))};
    }
    opened.trace = history.trace;
    opened.trace->follow(host.header(slot));
  } else {
    if (known.serial_of_summaries != host.beat().serial || known.summaries.size() != host.beat().summaries_bytes) {
      if (file == nullptr) return;
      known.summaries = host.read_summaries(*file);
      known.serial_of_summaries = host.beat().serial;
    }
    if (slot < known.histories.size()) known.histories[slot] = {};
    opened.trace = std::make_shared<trace::Trace>(host.summary(known.summaries, slot));
  }
  opened.report = HostReport{host.condition(slot),
                             known.is_alive,
                             !wanted_records,
                             period_of(host),
                             static_cast<Seconds>(host.outdated_ns(slot)) / 1e9,
                             host.process(slot).entry().state_digest,
                             wanted_records || is_any_joining_};
}

std::vector<OpenedTrace> TraceOpener::open(const JobFiles& files, std::span<const std::size_t> places,
                                           std::optional<std::uint64_t> wanted_records) {
  const TraceLocation& first = files[places.front()];
  std::vector<OpenedTrace> opened(places.size());
  try {
    if (first.host() == nullptr) {
      opened.front().modified_unix_time = trace::File(first.file()).modified_unix_time();
      opened.front().trace = std::make_shared<trace::Trace>(first.read(wanted_records.value_or(0)));
      return opened;
    }
    KnownHost& known = hosts_.at(first.file().native());
    for (std::size_t index = 0; index < places.size(); ++index) {
      const TraceLocation& location = files[places[index]];
      opened[index].modified_unix_time = first.host()->modified_unix_time();
      if (auto live = wanted_records ? location.read_live_file_behind_snapshot(*wanted_records) : std::nullopt) {
        opened[index].trace = std::make_shared<trace::Trace>(std::move(*live));
      } else {
        take(*first.host(), location.slot(), nullptr, wanted_records, known, opened[index]);
      }
    }
    const auto take_the_rest = [&](const trace::File& file, const std::optional<trace::HostFile>& latest) {
      for (std::size_t index = 0; index < places.size(); ++index) {
        if (opened[index].trace) continue;
        const std::size_t slot = find_again(files[places[index]], latest);
        // NOLINTNEXTLINE(bugprone-unchecked-optional-access): find_again throws without it
        take(*latest, slot, &file, wanted_records, known, opened[index]);
      }
    };
    if (!std::ranges::all_of(opened, [](const OpenedTrace& one) { return one.trace != nullptr; }))
      trace::with_latest_host_file(first.file(), first.host(), take_the_rest);
    if (memory_ == Memory::none) {
      known.summaries = std::vector<std::byte>();
      known.histories = std::vector<KnownHistory>();
    }
  } catch (const trace::ReadError& error) {
    for (OpenedTrace& one : opened) {
      if (!one.trace) one.problem = error.problem;
    }
  }
  return opened;
}

}  // namespace whyhang
