// What whyhang and Flight Recorder each add to a job that has neither.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/model/words.h"
#include "cli/selftest/recorded_job.h"

namespace whyhang::cli::selftest {
namespace {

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
