// What the analyzer concludes. Every report format is drawn from this alone.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/model/kernel.h"
#include "analyzer/model/ranks.h"
#include "analyzer/model/rule_list.h"
#include "analyzer/model/witness.h"

namespace whyhang {

#define WHYHANG_CODE_ENUMERATOR(name, spelling) name,
enum class Code : std::uint8_t { WHYHANG_FINDING_CODES(WHYHANG_CODE_ENUMERATOR) };
enum class Severity : std::uint8_t { note, warning, error };
enum class Role : std::uint8_t { culprit, caller, origin, branch, waiting };
enum class Verdict : std::uint8_t { healthy, inconclusive, hazard, failed, hang };  // from best to worst

std::string_view name_of(Code code);
std::string_view name_of(Severity severity);
std::string_view name_of(Role role);
std::string_view name_of(Verdict verdict);

inline constexpr std::size_t kMaxLocations = 10;

struct Location {
  std::string file;  // empty when unknown
  std::uint32_t line = 0;
  Ranks ranks;
  Role role{};
  std::string label;
  std::string source;
  std::string host;           // if its ranks share one
  std::uint32_t pid = 0;      // of a single rank
  std::string callee;         // of a caller
  bool is_launch = false;     // of the finding's kernel
  bool is_host_wait = false;  // for a device that stands at another location
};

// Where the threads of these ranks stand alike.
struct FoldedStack {
  Ranks ranks;
  std::string state;                // "blocked on a lock"
  std::vector<std::string> python;  // innermost first
  std::vector<std::string> native;
};

// How sure a finding is.
enum class Basis : std::uint8_t { recorded_fault, proven_deadlock, stall };

struct Finding {
  Code code{};
  Severity severity = Severity::error;
  std::string summary;
  std::vector<std::string> details;
  std::string help;
  Ranks culprit_ranks;
  bool is_tie = false;  // the culprits are all who are involved, since nothing tells them apart
  Ranks waiting_ranks;
  std::optional<std::uint32_t> step;
  std::vector<std::string> parameters;
  std::vector<std::string> outputs;
  std::vector<Location> locations;
  std::optional<KernelLaunch> kernel;
  std::optional<Witness> witness;
  std::vector<std::string> hosts;  // only where the evidence points at some
  bool is_fault_of_hosts = false;  // they have failed, and are not just where a bug of the program may show
  std::vector<FoldedStack> stacks;
  std::uint32_t attempt = 0;   // from zero
  std::optional<double> time;  // in seconds since 1970
  std::uint64_t job = 0;       // its Job::started_unix_time_ns

  Verdict verdict = Verdict::hazard;
  Basis basis{};
  std::optional<double> age_seconds;   // of a job that is still running
  bool rests_on_histories = false;     // ranks that are known by their summaries had no part in it
  bool may_sharpen = false;            // a running rank has yet to reach the place, and may change the blame
  bool may_break_tie = false;          // it may even clear some of the culprits, which is worth a longer wait
  bool has_ended_its_attempt = false;  // or will, whether or not another follows
  bool awaits_restart = false;         // a rank has ended badly, and its launcher has restarts left

  // A fault in a kernel that has not stopped the job. The watch goes on, for other kernels and for a hang.
  bool is_latent() const { return witness && verdict < Verdict::failed; }
};

struct Diagnosis {
  Verdict verdict = Verdict::inconclusive;
  std::vector<Finding> findings;  // the root cause first
  std::size_t ranks_recorded = 0;
  std::size_t ranks_expected = 0;
  bool running = false;
  // Of the latest job: the step that all its ranks have reached, and the time since any made a call.
  std::uint32_t attempt = 0;
  std::optional<std::uint32_t> step;
  std::optional<double> seconds_since_progress;
  std::optional<KernelTally> kernels;  // where barriers were checked
  std::vector<std::string> remarks;    // how ranks ended, and what was not seen
};

}  // namespace whyhang
