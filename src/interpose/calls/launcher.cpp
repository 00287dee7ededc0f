#include "interpose/calls/launcher.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <optional>
#include <string>

#include "interpose/os/clock.h"
#include "interpose/os/standard_error.h"
#include "trace/settings.h"
#include "trace/writer.h"

namespace whyhang::interpose {
namespace {

constexpr std::uint32_t kTablesBytes = 4 << 20;
constexpr std::uint32_t kTablesBytesWithKernels = 16 << 20;
constexpr std::int32_t kShortestHistory = 16;
constexpr std::int32_t kLongestHistory = 1 << 24;

std::optional<std::int32_t> parse_number(std::string_view text) {
  std::int32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc{} && end == text.end() && number >= 0 ? std::optional(number) : std::nullopt;
}

std::optional<std::int32_t> first_number(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    if (const auto number = parse_number(trace::Setting{variable, ""}.read())) return number;
  }
  return std::nullopt;
}

std::uint32_t history_length() {
  const auto& setting = trace::kHistorySetting;
  auto length = parse_number(setting.read());
  if (!length) {
    say(std::string(setting.variable) + " is not a whole number of calls; using " + std::string(setting.fallback));
    length = parse_number(setting.fallback);
  }
  return std::clamp(*length, kShortestHistory, kLongestHistory);
}

// Only a hint at which processes belong together. MASTER_ADDR is left out: nodes may spell it differently.
std::string job_name() {
  std::string name;
  for (const char* variable :
       {"SLURM_JOB_ID", "SLURM_STEP_ID", "MASTER_PORT", "PMIX_NAMESPACE", "TORCHELASTIC_RUN_ID"}) {
    if (const char* value = std::getenv(variable))
      name += (name.empty() ? "" : " ") + (variable + ("=" + std::string(value)));
  }
  return name;
}

}  // namespace

std::unique_ptr<trace::Header> describe_process() {
  auto described = std::make_unique<trace::Header>(
      trace::make_header(trace::records_kernels() ? kTablesBytesWithKernels : kTablesBytes, history_length()));
  trace::Header& header = *described;
  header.pid = getpid();
  header.parent_pid = getppid();
  header.started_unix_time_ns = now_ns(CLOCK_REALTIME);
  header.started_ns = header.heartbeat_ns = now_ns();
  header.rank = first_number({"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}).value_or(trace::kNoRank);
  header.world_size = first_number({"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"}).value_or(0);
  header.attempt = first_number({"TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT"}).value_or(0);
  header.has_restarts_left = first_number({"TORCHELASTIC_RESTART_COUNT"}).value_or(0) <
                             first_number({"TORCHELASTIC_MAX_RESTARTS"}).value_or(0);
  gethostname(header.host, sizeof header.host - 1);
  trace::set_text(header.invocation, trace::kInvocationSetting.read());
  trace::set_text(header.job, job_name());
  if (getcwd(header.working_directory, sizeof header.working_directory) == nullptr) header.working_directory[0] = '\0';
  return described;
}

}  // namespace whyhang::interpose
