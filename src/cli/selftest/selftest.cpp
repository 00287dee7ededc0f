// Runs the checks in turn, and reports on them.
#include "cli/selftest/selftest.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <iostream>
#include <map>
#include <sstream>

#include "cli/selftest/checks.h"
#include "report/page.h"
#include "report/report.h"

namespace whyhang::cli::selftest {
namespace {

struct Row {
  std::string_view name;
  Result result;
  double seconds = 0;
};

struct Summary {
  Machine machine;
  std::vector<Row> rows;

  std::size_t count(Status status) const {
    return std::ranges::count(rows, status, [](const Row& row) { return row.result.status; });
  }
};

using OrderedJson = nlohmann::ordered_json;

std::string describe_devices(const Machine& machine) {
  if (machine.is_emulated()) return "This ran on a CPU emulator, so it says nothing about a GPU.";
  if (!machine.has_cuda()) return "No GPU was used, so this says nothing about one.";
  std::map<std::string, int> counts;
  for (const std::string& device : machine.devices) ++counts[device];
  std::string text;
  for (const auto& [device, count] : counts) text += fmt::format("{}{} x {}", text.empty() ? "" : ", ", count, device);
  return "The machine has " + text + ".";
}

std::array<std::array<std::string, 3>, 6> versions_on(const Machine& machine) {
  return {{{"whyhang", "whyhang", WHYHANG_VERSION},
           {"python", "Python", machine.python},
           {"pytorch", "PyTorch", machine.pytorch},
           {"cuda", "CUDA", machine.cuda},
           {"driver", "driver", machine.driver},
           {"nccl", "NCCL", machine.nccl}}};
}

std::string_view name_of(Status status) {
  return status == Status::passed ? "passed" : status == Status::failed ? "failed" : "skipped";
}

std::string as_table(const Summary& summary) {
  const Palette palette(stdout);
  std::string table;
  for (const Row& row : summary.rows) {
    const Status status = row.result.status;
    const Ink ink = status == Status::passed ? Ink::green : status == Status::failed ? Ink::red : Ink::yellow;
    std::string margin = fmt::format("{:<20}{}", row.name, palette.paint(ink, fmt::format("{:<9}", name_of(status))));
    std::istringstream lines(row.result.detail);
    for (std::string line; std::getline(lines, line); margin = fmt::format("{:29}", ""))
      table += margin + printable(line) + '\n';
  }
  std::string versions;
  for (const auto& [key, name, version] : versions_on(summary.machine)) {
    if (!version.empty()) versions += fmt::format("{}{} {}", versions.empty() ? "" : ", ", name, version);
  }
  return fmt::format("{}\n{} passed, {} failed, {} skipped. {}\n{}\n", table, summary.count(Status::passed),
                     summary.count(Status::failed), summary.count(Status::skipped),
                     printable(describe_devices(summary.machine)), printable(versions));
}

std::string as_json(const Summary& summary) {
  OrderedJson checks = OrderedJson::array();
  for (const Row& row : summary.rows) {
    checks.push_back({{"name", row.name},
                      {"status", name_of(row.result.status)},
                      {"detail", row.result.detail},
                      {"seconds", std::round(10 * row.seconds) / 10}});
  }
  const Machine& machine = summary.machine;
  OrderedJson versions;
  for (const auto& [key, name, version] : versions_on(machine))
    versions[key] = version.empty() ? OrderedJson() : OrderedJson(version);
  versions["devices"] = machine.devices;
  return write_json({{"schema", 1},
                     {"ran_on", machine.is_emulated() ? "emulator"
                                : machine.has_cuda()  ? "gpu"
                                                      : "cpu"},
                     {"checks", checks},
                     {"versions", versions}});
}

// Ending the last job and then the fork servers takes 10 s each at worst, which still keeps within five minutes.
constexpr std::chrono::seconds kTimeForAllChecks{275};
constexpr std::chrono::seconds kTimeToImportPyTorch{120};
constexpr double kTimeSetAside = 10;
constexpr int kExitCodeOfSignals = 128;

void tell(const std::string& progress) { std::cerr << printable("selftest: " + progress) << '\n'; }

std::vector<Check> choose_checks(const std::vector<std::string>& only, const Machine& machine) {
  std::vector<Check> chosen(all_checks().begin(), all_checks().end());
  std::erase_if(chosen, [&](const Check& check) {
    return only.empty() ? check.is_of_a_library && !machine.libraries.contains(check.name)
                        : std::ranges::count(only, check.name) == 0;
  });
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
  if (session.machine.pytorch.empty() && !check.is_of_a_library) return skipped("this Python has no PyTorch");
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
  JobRunner jobs(python, workspace);
  Libraries libraries = find_libraries(jobs);
  if (libraries.empty() || libraries.contains("pytorch")) {
    tell("importing PyTorch");
    jobs.import_pytorch(kTimeToImportPyTorch);
    jobs.begin_check("machine", kTimeForACheck);
    summary.machine = examine_machine(jobs);
  }
  summary.machine.libraries = std::move(libraries);
  Session session{jobs, summary.machine};
  const std::vector<Check> checks = choose_checks(options.only, summary.machine);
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
    const std::vector<Check> checks = choose_checks(options.only, summary.machine);
    for (const Check& check : std::span(checks).subspan(summary.rows.size()))
      summary.rows.push_back({check.name, skipped(fmt::format("cut short by a signal ({})", strsignal(signal)))});
  }
  if (!(std::cout << (options.prints_json ? as_json(summary) : as_table(summary)) << std::flush))
    throw UsageError("cannot write the report to stdout; send it to another file");
  if (signal != 0) return kExitCodeOfSignals + signal;
  return summary.count(Status::failed) == 0 ? kNothingFound : kFound;
}

}  // namespace whyhang::cli::selftest
