// The rank at fault is often the one that waits for nobody. With no shared storage its state must reach the log too.
#include <cstdlib>
#include <string>

#include "interpose/os/fork_local.h"
#include "interpose/watchdog/reporter.h"
#include "interpose/watchdog/watchdog.h"
#include "trace/atomic.h"
#include "trace/settings.h"

namespace whyhang::interpose {
namespace {

struct Quiet {
  std::uint64_t timeout_ns;  // zero if there is nothing to watch for
  std::uint64_t records;
  std::uint64_t since_ns;
  bool was_reported;
};
ForkLocal<Quiet> quiet;

std::uint64_t quiet_timeout_ns(const trace::Header& header) {
  const long local_ranks =
      std::strtol(std::string(trace::Setting{"LOCAL_WORLD_SIZE", "1"}.read()).c_str(), nullptr, 10);
  const double seconds = std::strtod(std::string(trace::kTimeoutSetting.read()).c_str(), nullptr);
  const bool applies =
      header.world_size > local_ranks && trace::kStateLinesSetting.is_on() && seconds > 0 && seconds < 1e9;
  return applies ? static_cast<std::uint64_t>(seconds * 1e9) : 0;
}

}  // namespace

void prepare_quiet_watch(const trace::Header& header) { quiet->timeout_ns = quiet_timeout_ns(header); }

void watch_for_quiet(const trace::Header& header, std::uint64_t now) {
  const std::uint64_t records = trace::load(header.records_begun);
  if (records != quiet->records || quiet->since_ns == 0) *quiet = {quiet->timeout_ns, records, now, false};
  if (quiet->timeout_ns == 0 || quiet->was_reported || now - quiet->since_ns < quiet->timeout_ns) return;
  quiet->was_reported = true;
  start_reporter(header, false);
}

}  // namespace whyhang::interpose
