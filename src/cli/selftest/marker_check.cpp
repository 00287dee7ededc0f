// The library's markers do not make one stream wait for another where they share a hardware queue, as under Megatron.
#include <fmt/format.h>

#include "cli/selftest/recorded_job.h"

namespace whyhang::cli::selftest {
namespace {

// The job tells "free", "held" or an error.
std::string describe_effect(const std::string& markers, const std::string& effect) {
  if (effect == "free") return markers + " hold up no other stream";
  if (effect == "held") return markers + " HOLD UP another stream";
  return fmt::format("{} could not be tried ({})", markers, effect);
}

}  // namespace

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

}  // namespace whyhang::cli::selftest
