// The checks that the library records a healthy job, and does it no harm.
#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string>

#include "analyzer/ingest/trace/process_trace.h"
#include "analyzer/ingest/trace/trace_files.h"
#include "analyzer/model/words.h"
#include "cli/selftest/checks.h"
#include "trace/ddp_entries.h"
#include "trace/device_entries.h"
#include "trace/reader.h"

namespace whyhang::cli::selftest {
namespace {

// What the traces of a healthy job show that the library has done.
struct RecordedJob {
  std::string problem;    // a failure, a false alarm, or what the library did not record; with a bug report's details
  std::size_t calls = 0;  // of one rank
  std::string markers;    // "by events"; empty over Gloo
};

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
  for (const TraceLocation& location : files.jobs.front()) {
    const trace::Trace trace = location.read();
    if (const std::string missing = inspect_trace(trace, job.devices > 0, sign, recorded); !missing.empty())
      return fmt::format("the trace of rank {} shows no {}", trace.header().rank, missing);
  }
  return {};
}

RecordedJob inspect_recording(const JobRequest& job, const Outcome& outcome, std::optional<Sign> sign = {}) {
  RecordedJob recorded;
  const std::string problem = inspect_traces(job, outcome, sign, recorded);
  if (!problem.empty()) recorded.problem = problem + outcome.describe();
  return recorded;
}

// A healthy job gives the same bits with the library as without.

struct Comparison {
  Result result;
  Outcome plain;
  Outcome recorded;
};

std::string digests_of(const Outcome& outcome, const char* moment = "after") {
  std::string digests;
  for (const Json& facts : outcome.facts) digests += (digests.empty() ? "" : " ") + facts.value(moment, "none");
  return digests;
}

// Two plain runs that agree may do so by luck, so there is a third.
Result explain_difference(Session& session, const JobRequest& job, const Comparison& runs) {
  for (int repeat = 0; repeat < 2; ++repeat) {
    const Outcome again = session.jobs.run(job);
    if (!again.failure.empty()) return failed("the parameters differ, and a run to tell why failed" + again.describe());
    if (digests_of(again) != digests_of(runs.plain))
      return skipped("the job's parameters differ from run to run without whyhang too, so nothing can be said");
  }
  return failed(
      fmt::format("the parameters differ under whyhang, and three runs without it agree\nwithout: {}\nwith: {}",
                  digests_of(runs.plain), digests_of(runs.recorded)));
}

Result run_both(Session& session, const JobRequest& job, Sign sign, Comparison& runs) {
  runs.plain = session.jobs.run(job);
  if (!runs.plain.failure.empty())
    return failed("the job does not run here even without whyhang" + runs.plain.describe());
  if (digests_of(runs.plain) == digests_of(runs.plain, "before"))
    return failed("even without whyhang, training changed no parameter");
  JobRequest watched = job;
  watched.is_recorded = true;
  runs.recorded = session.jobs.run(watched);
  const RecordedJob recording = inspect_recording(watched, runs.recorded, sign);
  if (!recording.problem.empty()) return failed(recording.problem);
  if (digests_of(runs.plain) != digests_of(runs.recorded)) return explain_difference(session, job, runs);
  return passed(fmt::format("bit-identical, with {} recorded{}", count_of(recording.calls, "call"),
                            recording.markers.empty() ? "" : " and followed " + recording.markers));
}

Comparison compare(Session& session, const std::string& function, Sign sign) {
  JobRequest job = session.machine.request("training_jobs." + function, 2, kMaxRanks);
  if (sign == Sign::kernels) job.flag = "--kernels";
  Comparison runs{};
  runs.result = run_both(session, job, sign, runs);
  runs.result.detail.insert(0, session.machine.place_of(job) + ": ");
  return runs;
}

// The library's markers do not make one stream wait for another where they share a hardware queue, as under Megatron.

// The job tells "free", "held" or an error.
std::string describe_effect(const std::string& markers, const std::string& effect) {
  if (effect == "free") return markers + " hold up no other stream";
  if (effect == "held") return markers + " HOLD UP another stream";
  return fmt::format("{} could not be tried ({})", markers, effect);
}

// What whyhang and Flight Recorder each add to a job that has neither.

// A process keeps its luck with cores and memory for life, so each job is launched several times.
constexpr std::size_t kCostRounds = 3;

// Ranks that shared a GPU would time its switching between them, so there is one if need be.
JobRequest cost_job(const Machine& machine, bool is_recorded, const std::string& flight_recorder_entries) {
  JobRequest job = machine.request("cost_job.cost", 1, 2);
  job.is_recorded = is_recorded;
  job.environment = {{"TORCH_FR_BUFFER_SIZE", flight_recorder_entries},
                     {"TORCH_NCCL_TRACE_BUFFER_SIZE", flight_recorder_entries}};
  return job;
}

// Returns what went wrong, or nothing.
std::string add_round(Session& session) {
  const JobRequest recorded = cost_job(session.machine, true, "0");
  const CostRound round{session.jobs.run(cost_job(session.machine, false, "0")),
                        session.jobs.run(cost_job(session.machine, false, "2000")), session.jobs.run(recorded)};
  for (const Outcome* plain : {&round.with_neither, &round.with_flight_recorder}) {
    if (!plain->failure.empty()) return "the job does not run here even without whyhang" + plain->describe();
  }
  if (round.with_neither.facts.front().at("has_flight_records") == true) return "Flight Recorder cannot be turned off";
  std::string problem = inspect_recording(recorded, round.with_whyhang, Sign::ddp_steps).problem;
  if (problem.empty()) session.cost_rounds.push_back(round);
  return problem;
}

std::string measure_costs(Session& session) {
  for (double time_of_a_round = 0;
       session.cost_rounds.empty() ||
       (session.cost_rounds.size() < kCostRounds && session.jobs.seconds_left() > 2 * time_of_a_round);) {
    const Clock::time_point started = Clock::now();
    if (std::string problem = add_round(session); !problem.empty()) return problem;
    time_of_a_round = -seconds_until(started);
  }
  return {};
}

}  // namespace

Result check_training(Session& session, const std::string& function, Sign sign) {
  return compare(session, function, sign).result;
}

Result check_profiler(Session& session) {
  const Comparison runs = compare(session, "profiled", Sign::kernels);
  if (runs.result.status != Status::passed) return runs.result;
  std::size_t kernels = 0;
  for (std::size_t rank = 0; rank < runs.plain.facts.size(); ++rank) {
    const Json& seen = runs.recorded.facts[rank].at("profiled_kernels");
    const Json& expected = runs.plain.facts[rank].at("profiled_kernels");
    const auto lost = std::ranges::find_if(
        expected, [&](const Json& kernel) { return std::find(seen.begin(), seen.end(), kernel) == seen.end(); });
    if (lost != expected.end()) {
      return failed(fmt::format(
          "under --kernels, torch.profiler saw {} on rank {}, and {} without whyhang\nit lost {}{}",
          count_of(seen.size(), "kernel"), rank, expected.size(), lost->get<std::string>(), runs.recorded.describe()));
    }
    kernels = std::max(kernels, expected.size());
  }
  if (kernels == 0 && !session.machine.is_emulated())
    return skipped("torch.profiler sees no kernel here even without whyhang, so there is nothing to compare");
  return passed(
      runs.result.detail + "\nkernels were recorded until torch.profiler began, which saw " +
      (kernels == 0 ? "none, as without whyhang" : fmt::format("all {} that it sees without whyhang", kernels)));
}

Result check_markers(Session& session) {
  JobRequest job = session.machine.request("marker_job.markers", 1, 1);
  job.is_recorded = true;
  job.environment = {{"CUDA_DEVICE_MAX_CONNECTIONS", "1"}};
  const Outcome outcome = session.jobs.run(job);
  const std::string place = session.machine.place_of(job) + ": ";
  const RecordedJob recording = inspect_recording(job, outcome);
  if (!recording.problem.empty()) return failed(place + recording.problem);

  const Json& effects = outcome.facts.front();
  const std::string control = effects.at("no_marker");
  if (control == "held")
    return skipped(place + "two streams do not overlap even without markers, so nothing can be said");
  if (control != "free") return failed(place + "the kernels do not run even without markers: " + control);
  const bool uses_events = recording.markers.starts_with("by events");
  const std::string detail =
      fmt::format("{}with CUDA_DEVICE_MAX_CONNECTIONS=1, and {} as the default\n{}; {}", place,
                  uses_events ? "events" : "stream writes", describe_effect("events", effects.at("events")),
                  describe_effect("stream writes", effects.at("stream_writes")));
  if (effects.at(uses_events ? "events" : "stream_writes") == "free") return passed(detail);
  return failed(detail +
                "\nfor a job that sets this variable, choose another marker with --progress, or turn them off");
}

Result check_cost(Session& session, const CostLimit& limit) {
  const std::string place = session.machine.place_of(cost_job(session.machine, false, "0"));
  if (const std::string problem = session.cost_rounds.empty() ? measure_costs(session) : ""; !problem.empty())
    return failed(place + ": " + problem);
  const auto best_of = [&](Outcome CostRound::* launch) {
    const auto time_in = [&](const CostRound& round) -> double { return (round.*launch).facts.front().at(limit.fact); };
    return time_in(std::ranges::min(session.cost_rounds, {}, time_in));
  };
  const double plain = best_of(&CostRound::with_neither);
  const auto beside_plain = [&](double time) {
    return fmt::format("{:.2f} times ({:+.1f} us)", time / plain, 1e6 * (time - plain));
  };
  const double recorded = best_of(&CostRound::with_whyhang);
  const bool has_flight_recorder =
      session.cost_rounds.front().with_flight_recorder.facts.front().at("has_flight_records");
  const std::string detail = fmt::format(
      "{}: {} takes {:.1f} us with neither, in the best of {}\nwhyhang: {}; Flight Recorder: {}", place, limit.unit,
      1e6 * plain, count_of(session.cost_rounds.size(), "run"), beside_plain(recorded),
      has_flight_recorder ? beside_plain(best_of(&CostRound::with_flight_recorder)) : "it records nothing here");
  if (recorded <= limit.ratio * plain || recorded - plain <= limit.added_seconds) return passed(detail);
  return failed(fmt::format("{}\nexpected at most {} times, or at most {:.0f} us more; a busy machine can cause this",
                            detail, limit.ratio, 1e6 * limit.added_seconds));
}

}  // namespace whyhang::cli::selftest
