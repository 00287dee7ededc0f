// The rank at fault is often the one that waits for nobody. With no shared storage its state must reach the log too.
#include <algorithm>
#include <cstdlib>
#include <string>
#include <utility>

#include "interpose/os/fork_local.h"
#include "interpose/watchdog/reporter.h"
#include "interpose/watchdog/watchdog.h"
#include "trace/atomic.h"
#include "trace/settings.h"

namespace whyhang::interpose {
namespace {

struct Quiet {
  std::uint64_t timeout_ns;  // zero if it is unreadable
  bool has_peers_elsewhere;
  std::uint64_t records;
  std::uint64_t since_ns;
  bool was_reported;
  std::uint64_t reported_idle_ns;
};
ForkLocal<Quiet> quiet;

}  // namespace

void prepare_quiet_watch(const trace::Header& header) {
  const long local_ranks =
      std::strtol(std::string(trace::Setting{"LOCAL_WORLD_SIZE", "1"}.read()).c_str(), nullptr, 10);
  const double seconds = std::strtod(std::string(trace::kTimeoutSetting.read()).c_str(), nullptr);
  quiet->timeout_ns = seconds > 0 && seconds < 1e9 ? static_cast<std::uint64_t>(seconds * 1e9) : 0;
  quiet->has_peers_elsewhere = header.world_size > local_ranks && trace::kStateLinesSetting.is_on();
}

void watch_for_quiet(const trace::Header& header, std::uint64_t now) {
  const std::uint64_t records = trace::load(header.records_begun);
  if (std::exchange(quiet->records, records) != records || quiet->since_ns == 0) {
    quiet->since_ns = now;
    quiet->was_reported = false;
  }
  if (quiet->timeout_ns == 0 || !quiet->has_peers_elsewhere || now - quiet->since_ns < quiet->timeout_ns) return;
  if (!std::exchange(quiet->was_reported, true)) start_reporter(header, false);
}

void watch_for_idleness(const trace::Header& header, std::uint64_t idle_ns) {
  std::uint64_t& reported = quiet->reported_idle_ns;
  if (idle_ns < reported) reported = 0;
  if (quiet->timeout_ns == 0 || idle_ns - reported < std::max(quiet->timeout_ns, reported / 4)) return;
  reported = idle_ns;
  start_reporter(header, false);
}

}  // namespace whyhang::interpose
