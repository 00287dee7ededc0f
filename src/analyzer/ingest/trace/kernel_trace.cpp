// Reads a trace's kernel launches.
#include <algorithm>

#include "analyzer/ingest/trace/process_trace.h"
#include "analyzer/source/native_symbols.h"
#include "trace/device_entries.h"

namespace whyhang {
namespace {

KernelLaunch read_kernel(const trace::Trace& trace, trace::Ref ref) {
  const auto kernel = trace.get<trace::KernelEntry>(ref).value_or(trace::KernelEntry{});
  const auto readable = trace.get<trace::KernelCodeEntry>(kernel.readable).value_or(trace::KernelCodeEntry{});
  const std::string symbol(trace.text(kernel.name));
  return {.name = demangle(symbol),
          .code = std::string(trace.text(kernel.code)),
          .symbol = symbol,
          .readable = {std::string(trace.text(readable.path)), readable.modified_unix_time_ns}};
}

KernelArgument argument_of_bytes(std::string_view value) {
  KernelArgument argument{.value = std::string(value)};
  if (value.size() <= sizeof argument.bits)
    argument.bytes = static_cast<std::uint8_t>(value.copy(reinterpret_cast<char*>(&argument.bits), value.size()));
  return argument;
}

void read_distinct(const trace::Trace& trace, const trace::DistinctLaunchEntry& entry, KernelLaunch& launch) {
  launch.device = trace.text(entry.device);
  launch.is_sycl = !launch.device.empty() && !launch.device.starts_with("sm_");
  launch.subgroup_size = entry.subgroup_size;
  std::string_view values = trace.text(entry.arguments);
  for (const std::uint32_t bytes : trace.array<std::uint32_t>(entry.argument_bytes)) {
    if (bytes > values.size()) break;
    launch.arguments.push_back(argument_of_bytes(values.substr(0, bytes)));
    values.remove_prefix(bytes);
  }
}

template <typename Entry>
void read_shape_and_site(const TraceRefs& refs, const Entry& entry, KernelLaunch& launch) {
  launch.grid = entry.grid;
  launch.block = entry.block;
  launch.shared_bytes = entry.shared_bytes;
  launch.site = refs.site(entry.site);
}

bool is_behind_a_call(const trace::Trace& trace, const trace::LaunchEntry& launch) {
  return std::ranges::any_of(launch.behind, [&](const trace::Marker& marker) {
    const auto timeline = trace.get<trace::TimelineEntry>(marker.timeline);
    return timeline && !trace::is_at_least(timeline->progress, marker.value);
  });
}

// A recent launch holds only its first scalars. The rest are those of the distinct launch that is like it.
KernelLaunch read_recent(const TraceRefs& refs, const trace::LaunchEntry& entry, const trace::TimelineEntry& timeline) {
  const trace::Trace& trace = refs.trace();
  KernelLaunch launch = read_kernel(trace, entry.kernel);
  read_shape_and_site(refs, entry, launch);
  launch.stream = timeline.stream;
  launch.unfinished_seconds = age_of(trace.header(), std::max(entry.time_ns, timeline.changed_ns));
  launch.is_clear_of_calls = entry.is_behind_complete != 0 && !is_behind_a_call(trace, entry);
  if (const auto alike = trace.get<trace::DistinctLaunchEntry>(entry.alike)) {
    read_distinct(trace, *alike, launch);
    launch.is_first_of_its_kind = alike->time_ns == entry.time_ns;
  } else {
    for (const auto& [ref, other] : trace.all<trace::DistinctLaunchEntry>()) {
      if (other.kernel == entry.kernel)
        read_distinct(trace, {.device = other.device, .subgroup_size = other.subgroup_size}, launch);
    }
  }
  if (timeline.device != 0) {
    launch.device = trace.text(timeline.device);
    launch.is_sycl = true;
    const std::uint64_t records = trace.header().records_begun;
    launch.calls_before = records - static_cast<std::uint32_t>(records - entry.records_begun);
  }
  const std::size_t count = std::min<std::size_t>(entry.argument_count, entry.arguments.size());
  launch.arguments.resize(std::max(launch.arguments.size(), count));
  for (std::size_t index = 0; index < count; ++index) {
    const std::string_view bits(reinterpret_cast<const char*>(&entry.arguments[index]), sizeof(std::uint64_t));
    if (entry.argument_bytes[index] != 0)
      launch.arguments[index] = argument_of_bytes(bits.substr(0, entry.argument_bytes[index]));
  }
  return launch;
}

}  // namespace

std::vector<KernelLaunch> read_distinct_launches(const TraceRefs& refs) {
  std::vector<KernelLaunch> launches;
  std::unordered_map<trace::Ref, KernelLaunch> kernels;
  for (const auto& [ref, entry] : refs.trace().all<trace::DistinctLaunchEntry>()) {
    if (!kernels.contains(entry.kernel)) kernels[entry.kernel] = read_kernel(refs.trace(), entry.kernel);
    KernelLaunch& launch = launches.emplace_back(kernels[entry.kernel]);
    read_shape_and_site(refs, entry, launch);
    read_distinct(refs.trace(), entry, launch);
    launch.stream = entry.stream;
  }
  return launches;
}

// It cannot be waiting for one that was launched after it. Those that wait for a call come last.
std::optional<KernelLaunch> read_oldest_unfinished_launch(const TraceRefs& refs) {
  const auto order_of = [&](const trace::LaunchEntry& launch) {
    return std::pair(is_behind_a_call(refs.trace(), launch), launch.time_ns);
  };
  std::optional<std::pair<trace::LaunchEntry, trace::TimelineEntry>> oldest;
  for (const auto& [ref, timeline] : refs.trace().all<trace::TimelineEntry>()) {
    if (!timeline.is_short_of_next()) continue;
    const auto launches = refs.trace().array<trace::LaunchEntry>(timeline.launches);
    if (launches.empty()) continue;
    const trace::LaunchEntry& launch = launches[(timeline.progress + 1) % launches.size()];
    if (launch.number != timeline.progress + 1) return std::nullopt;  // it was not kept, and may be the oldest
    if (!oldest || order_of(launch) < order_of(oldest->first)) oldest = {launch, timeline};
  }
  return oldest ? std::optional(read_recent(refs, oldest->first, oldest->second)) : std::nullopt;
}

}  // namespace whyhang
