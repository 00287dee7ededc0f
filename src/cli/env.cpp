#include <fmt/format.h>

#include "cli/options.h"
#include "monitor/launch/recording.h"
#include "trace/settings.h"

namespace whyhang::cli {
namespace {

std::string quote_for_shell(const std::string& value) {
  std::string quoted = "'";
  for (const char letter : value) quoted += letter == '\'' ? R"('\'')" : std::string{letter};
  return quoted + "'";
}

}  // namespace

int env(const JobOptions& job) {
  std::map<std::string, std::string> variables = recording_variables(job);
  if (job.timeout) variables[trace::kTimeoutSetting.variable] = fmt::format("{}", *job.timeout);
  for (const auto& [variable, value] : variables) {
    fmt::print("export {}={}{}\n", variable, quote_for_shell(value),
               variable == kPreloadVariable ? R"("${LD_PRELOAD:+:$LD_PRELOAD}")" : "");
  }
  return kNothingFound;
}

}  // namespace whyhang::cli
