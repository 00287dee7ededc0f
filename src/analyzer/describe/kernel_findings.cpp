#include "analyzer/describe/kernel_findings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "analyzer/describe/findings.h"

namespace whyhang {
namespace {

constexpr std::size_t kLongestKernelName = 160;

bool is_in_kernel(const Location& location) { return !location.is_launch; }

Location launch_location(Role role) { return {.role = role, .label = "launched the kernel", .is_launch = true}; }

}  // namespace

std::string name_kernel(const KernelLaunch& launch) {
  return launch.name.size() <= kLongestKernelName ? launch.name : launch.name.substr(0, kLongestKernelName) + "...";
}

// SYCL's source has the dimensions the other way round, and counts work-items where CUDA's counts blocks.
std::string describe_launch(const KernelLaunch& launch) {
  if (launch.grid[0] == 0) return name_kernel(launch);
  if (!launch.is_sycl) {
    return fmt::format("{}, with grid ({}) and block ({})", name_kernel(launch), fmt::join(launch.grid, ", "),
                       fmt::join(launch.block, ", "));
  }
  std::vector<std::uint64_t> global;
  std::vector<std::uint64_t> local;
  for (std::size_t axis = launch.grid.size(); axis-- > 0;) {
    const std::uint64_t items = std::uint64_t{launch.grid[axis]} * launch.block[axis];
    if (global.empty() && items == 1 && axis > 0) continue;
    global.push_back(items);
    local.push_back(launch.block[axis]);
  }
  return fmt::format("{}, with global range {{{}}} and local range {{{}}}", name_kernel(launch),
                     fmt::join(global, ", "), fmt::join(local, ", "));
}

void attach_launch(Finding& finding, const KernelLaunch& launch) {
  finding.kernel = launch;
  finding.kernel->site = nullptr;
}

void name_kernels(Finding& finding, const Participants& stalled, Role role) {
  for (const Participant& participant : stalled) {
    const KernelLaunch* kernel = participant.process->oldest_unfinished_kernel.get();
    if (!kernel) continue;
    if (kernel->site != nullptr)
      add_location(finding, launch_location(role), kernel->site, *participant.process, participant.rank());
    if (finding.kernel) continue;
    attach_launch(finding, *kernel);
    finding.details.push_back(fmt::format("the oldest unfinished kernel on {} is {}{}",
                                          name_ranks({participant.rank()}), describe_launch(*kernel),
                                          kernel->is_sycl ? ", on " + kernel->device : ""));
  }
}

void add_launching_rank(Finding& finding, const Process& process, GlobalRank rank, const KernelLaunch& launch) {
  finding.culprit_ranks.insert(rank);
  for (Location& location : finding.locations | std::views::filter(is_in_kernel)) {
    location.ranks.insert(rank);
    location.host = location.ranks.size() == 1 ? process.host : "";
    location.pid = location.ranks.size() == 1 ? process.pid : 0;
  }
  if (launch.site != nullptr) add_location(finding, launch_location(Role::origin), launch.site, process, rank);
}

bool is_same_kernel_fault(const Finding& one, const Finding& other) {
  const auto is_shown_by_other = [&](const Location& location) {
    return !is_in_kernel(location) || std::ranges::any_of(other.locations, [&](const Location& place) {
      return place.line == location.line && place.file == location.file;
    });
  };
  return one.code == other.code && one.kernel && other.kernel && one.kernel->name == other.kernel->name &&
         std::ranges::all_of(one.locations, is_shown_by_other);
}

}  // namespace whyhang
