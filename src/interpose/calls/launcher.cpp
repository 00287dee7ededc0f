#include "interpose/calls/launcher.h"

#include <unistd.h>

#include <algorithm>
#include <string>

#include "inspect/launcher_variables.h"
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

std::uint32_t history_length() {
  const auto& setting = trace::kHistorySetting;
  auto length = inspect::parse_number(setting.read());
  if (!length) {
    say(std::string(setting.variable) + " is not a whole number of calls; using " + std::string(setting.fallback));
    length = inspect::parse_number(setting.fallback);
  }
  return std::clamp(*length, kShortestHistory, kLongestHistory);
}

std::uint32_t arguments_digest = 0;

// At the start, since a program may write over its arguments. glibc passes them to every constructor.
[[gnu::constructor]] void digest_arguments(int count, char** arguments) {
  trace::Hash hash;
  for (int index = 0; index < count && arguments[index] != nullptr; ++index)
    hash.add(std::string_view(arguments[index]));
  arguments_digest = static_cast<std::uint32_t>(hash.value());
}

}  // namespace

std::unique_ptr<trace::Header> describe_process() {
  auto described = std::make_unique<trace::Header>(
      trace::make_header(trace::records_kernels() ? kTablesBytesWithKernels : kTablesBytes, history_length()));
  trace::Header& header = *described;
  header.pid = getpid();
  header.parent_pid = getppid();
  header.arguments_digest = arguments_digest;
  header.started_unix_time_ns = now_ns(CLOCK_REALTIME);
  header.started_ns = header.heartbeat_ns = now_ns();
  inspect::describe_launch(header, [](const char* variable) { return trace::Setting{variable, ""}.read(); });
  gethostname(header.host, sizeof header.host - 1);
  trace::set_text(header.invocation, trace::kInvocationSetting.read());
  if (getcwd(header.working_directory, sizeof header.working_directory) == nullptr) header.working_directory[0] = '\0';
  return described;
}

}  // namespace whyhang::interpose
