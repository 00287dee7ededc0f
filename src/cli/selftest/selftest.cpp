#include "cli/selftest/selftest.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <iostream>

#include "cli/selftest/checks.h"
#include "cli/selftest/environment.h"
#include "cli/selftest/summary.h"
#include "report/printable.h"

namespace whyhang::cli::selftest {
namespace {

// Ending the last job and then the fork servers takes 10 s each at worst, which still keeps within five minutes.
constexpr std::chrono::seconds kTimeForAllChecks{275};
constexpr std::chrono::seconds kTimeToImportPyTorch{120};
constexpr double kTimeSetAside = 10;
constexpr int kExitCodeOfSignals = 128;

void tell(const std::string& progress) { std::cerr << printable("selftest: " + progress) << '\n'; }

std::vector<Check> choose_checks(const std::vector<std::string>& only) {
  std::vector<Check> chosen(all_checks().begin(), all_checks().end());
  std::erase_if(chosen, [&](const Check& check) { return !only.empty() && std::ranges::count(only, check.name) == 0; });
  return chosen;
}

// Some is set aside for each later check, so that a few which never answer do not use up all of it.
double time_for_first_of(std::span<const Check> checks, const Machine& machine, Clock::time_point end_of_all) {
  const auto will_run = [&](const Check& check) { return check.obstacle(machine).empty(); };
  const auto later = static_cast<double>(std::ranges::count_if(checks.subspan(1), will_run));
  const double left = seconds_until(end_of_all);
  return std::max(left - later * kTimeSetAside, std::min(left, 2 * kTimeSetAside));
}

Result run_check(const Check& check, Session& session, double seconds) {
  if (!session.machine.problem.empty()) return failed(session.machine.problem);
  if (const std::string obstacle = check.obstacle(session.machine); !obstacle.empty()) return skipped(obstacle);
  if (seconds <= 0) return failed("it was not reached within five minutes; run it with --only");
  session.jobs.begin_check(check.name, seconds);
  try {
    return check.run(session);
  } catch (const Interruption&) {
    throw;
  } catch (const std::exception& error) {
    return failed(error.what());
  }
}

void run_checks(const Options& options, const std::vector<std::string>& python, Summary& summary) {
  const Clock::time_point end_of_all = Clock::now() + kTimeForAllChecks;
  const Workspace workspace(options.directory);
  if (!options.directory.empty()) tell("traces and logs go to " + workspace.results().string());
  tell("importing PyTorch");
  JobRunner jobs(python, workspace, kTimeToImportPyTorch);
  jobs.begin_check("machine", kTimeForACheck);
  summary.machine = examine_machine(jobs);
  Session session{jobs, summary.machine};
  const std::vector<Check> checks = choose_checks(options.only);
  for (const Check& check : checks) {
    const Clock::time_point started = Clock::now();
    const double time = time_for_first_of(std::span(checks).subspan(summary.rows.size()), summary.machine, end_of_all);
    Result result = run_check(check, session, std::min(time, options.timeout.value_or(kTimeForACheck)));
    const Row& row = summary.rows.emplace_back(Row{check.name, std::move(result), -seconds_until(started)});
    tell(fmt::format("{} of {}: {} {} ({:.1f} s)", summary.rows.size(), checks.size(), check.name,
                     name_of(row.result.status), row.seconds));
  }
}

}  // namespace

std::vector<std::string> names_of_checks() {
  std::vector<std::string> names;
  for (const Check& check : all_checks()) names.emplace_back(check.name);
  return names;
}

int run(const Options& options, std::vector<std::string> python) {
  if (python.empty()) python = {"python3"};
  isolate_environment();
  Summary summary;
  int signal = 0;
  try {
    run_checks(options, python, summary);
  } catch (const Interruption& interruption) {
    signal = interruption.signal;
    const std::vector<Check> checks = choose_checks(options.only);
    for (const Check& check : std::span(checks).subspan(summary.rows.size()))
      summary.rows.push_back({check.name, skipped(fmt::format("cut short by a signal ({})", strsignal(signal)))});
  }
  if (!(std::cout << (options.prints_json ? as_json(summary) : as_table(summary)) << std::flush))
    throw UsageError("cannot write the report to stdout; send it to another file");
  if (signal != 0) return kExitCodeOfSignals + signal;
  return summary.count(Status::failed) == 0 ? kNothingFound : kFound;
}

}  // namespace whyhang::cli::selftest
