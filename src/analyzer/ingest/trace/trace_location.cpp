#include "analyzer/ingest/trace/trace_location.h"

#include <fmt/format.h>

#include <algorithm>

namespace whyhang {

std::uint64_t TraceLocation::key() const {
  if (!host_) return std::hash<std::string>{}(own_file_.native());
  const trace::ListedProcess& process = host_->process(slot_);
  const std::string& path = host_->path().native();
  // A host may begin another file, which differs in its last part.
  const std::string_view host = std::string_view(path).substr(0, path.rfind('-'));
  return trace::Hash()
      .add(std::hash<std::string_view>{}(host))
      .add(process.pid())
      .add(process.started_unix_time_ns())
      .value();
}

std::filesystem::path TraceLocation::name() const {
  if (!host_) return own_file_;
  const trace::Header own = header();
  std::string host(trace::text_of(own.host));
  std::ranges::replace(host, '/', '_');
  return file().parent_path() /
         fmt::format("{}-{}-{}{}", host, own.pid, own.started_unix_time_ns / 1000, trace::kExtension);
}

// A trace may name any path, so only one with the process's own name counts.
std::filesystem::path TraceLocation::live_file() const {
  const trace::Header own = header();
  std::filesystem::path live(trace::text_of(own.live_path));
  return live.filename() == name().filename() ? live : host_ ? std::filesystem::path() : own_file_;
}

std::optional<trace::Trace> TraceLocation::read_live_file_behind_snapshot(std::uint64_t wanted_records) const {
  if (host_ && host_->condition(slot_).is_final) return std::nullopt;
  const std::filesystem::path live = live_file();
  std::error_code error;
  try {
    if (live != own_file_ && exists(live, error)) return trace::Trace(live, wanted_records);
  } catch (const trace::ReadError&) {  // NOLINT(bugprone-empty-catch): the snapshot remains
  }
  return std::nullopt;
}

trace::Trace TraceLocation::read(std::uint64_t wanted_records) const {
  if (auto live = read_live_file_behind_snapshot(wanted_records)) return std::move(*live);
  if (!host_) return trace::Trace(own_file_, wanted_records);
  return trace::with_latest_host_file(file(), host(), [&](const trace::File& file, const auto& latest) {
    const std::size_t slot = find_again(*this, latest);
    return latest->history(file, slot, wanted_records);
  });
}

std::vector<TraceLocation> list_traces_in(const std::filesystem::path& file) {
  auto host = trace::with_latest_host_file(file, nullptr, [](const trace::File&, auto read) { return read; });
  if (!host) return {file};
  const auto shared = std::make_shared<const trace::HostFile>(std::move(*host));
  std::vector<TraceLocation> locations;
  locations.reserve(shared->size());
  for (std::size_t slot = 0; slot < shared->size(); ++slot) locations.emplace_back(shared, slot);
  return locations;
}

std::size_t find_again(const TraceLocation& location, const std::optional<trace::HostFile>& later) {
  if (later && later->beat().serial == location.host()->beat().serial && location.slot() < later->size())
    return location.slot();
  const auto slot = later ? later->slot_of(location.host()->process(location.slot())) : std::nullopt;
  if (!slot) throw trace::ReadError(location.file(), "was replaced while it was read; try again");
  return *slot;
}

}  // namespace whyhang
