#include "cli/selftest/recorded_job.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/ingest/trace/device_trace.h"
#include "analyzer/ingest/trace/trace_files.h"
#include "trace/ddp_entries.h"
#include "trace/device_entries.h"
#include "trace/reader.h"

namespace whyhang::cli::selftest {
namespace {

// Returns what is missing, or nothing.
std::string look_for(Sign sign, const trace::Trace& trace) {
  const auto is_stepping = [](const auto& model) { return model.second.round.state == trace::RoundState::finished; };
  const auto is_of_fsdp = [](const trace::Record& record) { return record.purpose != trace::Purpose::unknown; };
  const auto is_replayed = [](const trace::Record& record) { return (record.flags & trace::kReplayedRecord) != 0; };
  switch (sign) {
    case Sign::ddp_steps: return std::ranges::any_of(trace.all<trace::ModelEntry>(), is_stepping) ? "" : "DDP step";
    case Sign::fsdp_calls: return std::ranges::any_of(trace.records(), is_of_fsdp) ? "" : "call of FSDP's";
    case Sign::graph_replays: return std::ranges::any_of(trace.records(), is_replayed) ? "" : "replay of a graph";
    case Sign::kernels: return trace.all<trace::KernelEntry>().empty() ? "kernel" : "";
  }
  return {};
}

std::string inspect_trace(const trace::Trace& trace, bool has_cuda, std::optional<Sign> sign, RecordedJob& recorded) {
  if (trace.header().state != trace::ProcessState::exited) return "end";
  recorded.calls = std::ranges::count(trace.records(), trace::RecordKind::call, &trace::Record::kind);
  if (recorded.calls == 0) return "collective";
  if (has_cuda) {
    const auto features = latest_features(trace);
    const auto markers = features.find(trace::kStreamProgressFeature);
    const auto has_moved = [](const auto& timeline) {
      return timeline.second.communicator != 0 && timeline.second.progress != 0;
    };
    if (markers != features.end()) recorded.markers = trace.text(markers->second.state);
    if (markers == features.end() || markers->second.works == 0 ||
        std::ranges::none_of(trace.all<trace::TimelineEntry>(), has_moved))
      return fmt::format("progress of the device (markers: {})", recorded.markers.empty() ? "none" : recorded.markers);
  }
  return sign ? look_for(*sign, trace) : "";
}

std::string inspect_traces(const JobRequest& job, const Outcome& outcome, std::optional<Sign> sign,
                           RecordedJob& recorded) {
  if (!outcome.failure.empty()) return "the job did not end well under whyhang";
  if (outcome.verdict() != "healthy" || !outcome.alarms().empty()) return "expected the verdict healthy";
  const std::filesystem::path folder = outcome.folder / "traces";
  const TraceFiles files = find_trace_files({&folder, 1}, "");
  if (files.jobs.size() != 1 || std::ssize(files.jobs.front()) != job.ranks)
    return "expected the traces of one job, with one for each rank";
  for (const std::filesystem::path& file : files.jobs.front()) {
    const trace::Trace trace(file);
    if (const std::string missing = inspect_trace(trace, job.devices > 0, sign, recorded); !missing.empty())
      return fmt::format("the trace of rank {} shows no {}", trace.header().rank, missing);
  }
  return {};
}

}  // namespace

RecordedJob inspect_recording(const JobRequest& job, const Outcome& outcome, std::optional<Sign> sign) {
  RecordedJob recorded;
  const std::string problem = inspect_traces(job, outcome, sign, recorded);
  if (!problem.empty()) recorded.problem = problem + outcome.describe();
  return recorded;
}

}  // namespace whyhang::cli::selftest
