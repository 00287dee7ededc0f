// A job with one fault gets the right verdict from `whyhang check`.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "cli/selftest/checks.h"

namespace whyhang::cli::selftest {
namespace {

constexpr int kRanksForAMajority = 3;
constexpr int kStallTimeoutOnGpus = 6;
constexpr int kStallTimeoutOnCpus = 2;
constexpr int kLongestStallTimeout = 20;

bool has_blamed_line(const Json& finding, const Fault& fault, int odd_rank) {
  return std::ranges::any_of(finding.at("locations"), [&](const Json& place) {
    const std::set<int> ranks = place.at("ranks");
    return (!fault.code || place.at("role") == name_of(fault.role)) && ranks.contains(odd_rank) &&
           line_of_job(place.value("file", ""), place.at("line")).ends_with("# blamed");
  });
}

bool holds_exactly(const Json& list, const std::vector<std::string>& expected) {
  return std::ranges::is_permutation(list.get<std::vector<std::string>>(), expected);
}

// Null if the driver did not tell of it.
Json first_argument_of(const Json& finding) {
  const Json::json_pointer bits("/launch/arguments/0/bits");
  return finding.contains(bits) ? finding.at(bits) : Json();
}

// Returns what was expected and did not come, or nothing.
std::string find_unmet(const Fault& fault, const Outcome& outcome, int odd_rank) {
  const std::vector<Json> alarms = outcome.alarms();
  std::string wanted = fault.code ? fmt::format("{} for rank {}", name_of(*fault.code), odd_rank) : "a hang";
  if (alarms.size() != 1) return "one finding, " + wanted;
  const Json& finding = alarms.front();
  const Json& culprits = finding.at("culprit_ranks");
  const bool blames_odd_rank = culprits == Json::array({odd_rank});
  if (fault.code && (finding.at("code") != name_of(*fault.code) || !blames_odd_rank)) return wanted;
  if (finding.at("code") == name_of(Code::transport_stall)) return "a hang that is not put down to the network";
  if (!blames_odd_rank && !culprits.empty()) return fmt::format("no blame for any rank but {}", odd_rank);
  // At a mismatch, NCCL and Gloo may also fail, or finish with wrong data.
  const std::string verdict = outcome.verdict();
  if (verdict != "hang" && (!fault.may_not_hang || (verdict != "failed" && verdict != "hazard")))
    return "the verdict hang";
  if (!fault.is_stall && finding.at("proven") == false) return "a proof, which needs no timeout";
  if (!holds_exactly(finding.at("parameters"), fault.parameters))
    return fmt::format("the parameters {}, and not {}", Json(fault.parameters).dump(), finding.at("parameters").dump());
  if (!holds_exactly(finding.at("outputs"), fault.outputs))
    return fmt::format("the outputs {}, and not {}", Json(fault.outputs).dump(), finding.at("outputs").dump());
  if (finding.value("kernel", "").find(fault.kernel) == std::string::npos)
    return fmt::format("the kernel {}, and not \"{}\"", fault.kernel, finding.value("kernel", ""));
  const Json argument = first_argument_of(finding);
  const Json true_argument = outcome.facts.back().value("argument", Json());
  if (!argument.is_null() && argument != true_argument)
    return fmt::format("the kernel's argument {}, and not {}", true_argument.dump(), argument.dump());
  if (!has_blamed_line(finding, fault, odd_rank))
    return fmt::format("rank {} at the marked line of {}()", odd_rank, fault.function);
  return {};
}

std::string describe_verdict(const Fault& fault, const Outcome& outcome, int odd_rank) {
  const Json finding = outcome.alarms().front();
  const std::string culprit = finding.at("culprit_ranks").empty() ? "no rank" : fmt::format("rank {}", odd_rank);
  std::string text = fmt::format("{} for {}, at the right line", finding.value("code", ""), culprit);
  if (outcome.verdict() != "hang") text += ", with the verdict " + outcome.verdict();
  std::vector<std::string> names = fault.outputs;
  names.insert(names.end(), fault.parameters.begin(), fault.parameters.end());
  if (!names.empty()) text += fmt::format("\nit names {}", fmt::join(names, ", "));
  if (!fault.kernel.empty()) {
    text += fmt::format("\nit names the kernel {}; its argument was {}recorded, and its cubin was {}saved",
                        fault.kernel, first_argument_of(finding).is_null() ? "not " : "",
                        finding.at("launch").value("code", "").empty() ? "not " : "");
  }
  return text;
}

// CUDA and NCCL may take longer to start than the short timeout here, which says nothing about the default one.
bool has_stalled_before_the_fault(const Outcome& outcome, int timeout) {
  const std::vector<Json> alarms = outcome.alarms();
  const double ended = std::chrono::duration<double>(outcome.ended.time_since_epoch()).count();
  return !alarms.empty() && alarms.front().at("proven") == false && outcome.failure.empty() &&
         ended - outcome.facts.back().value("fault_time", ended) < timeout / 2.0;
}

}  // namespace

Result check_library(JobRunner& jobs, const std::string& library) {
  constexpr int kOddRank = kRanksForAMajority - 1;
  const auto run = [&](const std::string& kind, bool is_recorded) {
    return jobs.run({.ranks = kRanksForAMajority,
                     .arguments = {library, kind},
                     .is_recorded = is_recorded,
                     .stall_timeout = kLongestStallTimeout});
  };
  if (const Outcome healthy = run("healthy", true); healthy.verdict() != "healthy" || !healthy.alarms().empty()) {
    const Outcome plain = run("healthy", false);
    return plain.failure.empty() ? failed("expected a healthy job" + healthy.describe())
                                 : skipped("a job on the CPU fails even without whyhang" + plain.describe());
  }
  Fault fault{.code = Code::collective_mismatch, .may_not_hang = true};
  if (library == "paddle")
    fault = {.code = Code::unused_parameter,
             .may_not_hang = true,
             .parameters = {"surface_head.weight", "surface_head.bias"}};
  const Outcome faulty = run("faulty", true);
  if (const std::string unmet = find_unmet(fault, faulty, kOddRank); !unmet.empty())
    return failed("expected " + unmet + faulty.describe());
  return passed("a healthy job on the CPU is clean, and a faulty one gets " + std::string(name_of(*fault.code)));
}

Result check_verdict(Session& session, const Fault& fault) {
  const Machine& machine = session.machine;
  JobRequest job = machine.request("faulty_jobs." + fault.function, kRanksForAMajority, kMaxRanks);
  job.is_recorded = true;
  job.flag = fault.flag;
  const int odd_rank = job.ranks - 1;
  int& stall_timeout = session.stall_timeout;
  stall_timeout =
      std::max(stall_timeout, machine.has_cuda() && !machine.is_emulated() ? kStallTimeoutOnGpus : kStallTimeoutOnCpus);
  while (true) {
    // A proof does not wait for the timeout, which then only turns a missing one into an answer.
    job.stall_timeout = fault.is_stall ? stall_timeout : kLongestStallTimeout;
    const Outcome outcome = session.jobs.run(job);
    if (job.stall_timeout < kLongestStallTimeout && has_stalled_before_the_fault(outcome, job.stall_timeout)) {
      stall_timeout = std::min(2 * stall_timeout, kLongestStallTimeout);
      continue;
    }
    const std::string place = machine.place_of(job);
    if (!outcome.facts.back().contains("fault_time"))
      return failed(place + ": the job did not get as far as its fault" + outcome.describe());
    const std::string unmet = find_unmet(fault, outcome, odd_rank);
    if (!unmet.empty()) return failed(fmt::format("{}: expected {}{}", place, unmet, outcome.describe()));
    return passed(place + ": " + describe_verdict(fault, outcome, odd_rank));
  }
}

}  // namespace whyhang::cli::selftest
