#include "cli/selftest/summary.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <sstream>

#include "report/markup.h"
#include "report/palette.h"

namespace whyhang::cli::selftest {
namespace {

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

}  // namespace

std::size_t Summary::count(Status status) const {
  return std::ranges::count(rows, status, [](const Row& row) { return row.result.status; });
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

}  // namespace whyhang::cli::selftest
