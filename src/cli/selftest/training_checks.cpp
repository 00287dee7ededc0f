// The library does no harm: a healthy job gives the same bits with it as without.
#include <fmt/format.h>

#include <algorithm>

#include "analyzer/model/words.h"
#include "cli/selftest/recorded_job.h"

namespace whyhang::cli::selftest {
namespace {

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

}  // namespace whyhang::cli::selftest
