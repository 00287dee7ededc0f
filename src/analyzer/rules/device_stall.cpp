#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analyzer/rules/drafting.h"
#include "analyzer/rules/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

constexpr std::size_t kLongestKernelName = 160;

std::string shorten(const std::string& name) {
  return name.size() <= kLongestKernelName ? name : name.substr(0, kLongestKernelName) + "...";
}

void name_kernels(Finding& finding, const Parties& stalled) {
  for (const Party& party : stalled) {
    const std::optional<KernelLaunch>& kernel = party.process->oldest_unfinished_kernel;
    if (!kernel) continue;
    add_location(finding, Role::culprit, kernel->site, *party.process, party.rank(), "launched the kernel");
    if (finding.kernel) continue;
    finding.kernel = kernel;
    finding.kernel->site = nullptr;
    const std::string shape = kernel->grid[0] == 0
                                  ? ""
                                  : fmt::format(", with grid ({}) and block ({})", fmt::join(kernel->grid, ", "),
                                                fmt::join(kernel->block, ", "));
    finding.details.push_back(fmt::format("the oldest launch that has not finished on {} is {}{}",
                                          name_ranks({party.rank()}), shorten(kernel->name), shape));
  }
}

}  // namespace

std::optional<Finding> device_stall(const Root& root) {
  if (root.kind != RootKind::busy_device) return std::nullopt;
  const Party& first = root.absent.front();
  Finding finding{.code = Code::device_stall, .culprit_ranks = ranks_of(root.absent)};
  const Ranks& ranks = finding.culprit_ranks;
  finding.summary = fmt::format(
      "the {} of {} {} not {} in {:.0f} s", agree(ranks, "GPU", "GPUs"), name_ranks(ranks), agree(ranks, "has", "have"),
      first.call != nullptr ? "reached " + name_call_and_group(first) : "finished the work that the host waits for",
      first.waited());
  finding.details.emplace_back(
      "no other rank holds that stream up: work in front of it on the same device is stuck, or very slow");
  name_kernels(finding, root.absent);
  for (const Party& party : root.absent) {
    add_culprit(finding, party);
    if (std::ranges::count(finding.hosts, party.process->host) == 0) finding.hosts.push_back(party.process->host);
  }
  for (const Party& party : root.bystanders) add_waiting(finding, party);
  judge_by(finding, root);

  const std::string hardware = fmt::format("look for Xid errors in dmesg on {}", list_some(finding.hosts));
  if (finding.kernel) {
    finding.help =
        "check that kernel for an endless loop or a barrier that some threads skip; if it is sound, " + hardware;
  } else {
    finding.help =
        first.process->kernels_are_followed ? hardware : "run again with --kernels to name the kernel, and " + hardware;
  }
  return finding;
}

}  // namespace whyhang
