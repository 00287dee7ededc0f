#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/kernel_findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

std::string advise_on_kernel(const Process& process) {
  const KernelLaunch& launch = *process.oldest_unfinished_kernel;
  if (!process.wants_barriers_checked) return "check that kernel for an endless loop, or with --barriers";
  if (launch.grid[0] == 0 || check_launch(process, launch).tally.skipped > 0 ||
      check_launch(process, launch).can_hang())
    return "check that kernel for an endless loop or a barrier that some threads skip";
  return "no barrier was found that hangs this launch on this device, so check that kernel for an endless loop";
}

}  // namespace

Outcome device_stall(const Root& root) {
  if (root.kind != RootKind::busy_device) return Declined{"no device is held up by work of its own"};
  const Participant& first = root.absent.front();
  Finding finding{.code = Code::device_stall, .culprit_ranks = ranks_of(root.absent)};
  const Ranks& ranks = finding.culprit_ranks;
  const bool has_reached = is_call_kept_from_starting(first);
  const std::string goal = has_reached             ? "finished a kernel that depends on no call"
                           : first.call != nullptr ? "reached " + name_call_and_group(first)
                                                   : "finished the work that the host waits for";
  finding.summary = fmt::format("the {} of {} {} not {} in {:.0f} s", agree(ranks, "GPU", "GPUs"), name_ranks(ranks),
                                agree(ranks, "has", "have"), goal, first.waited());
  finding.details.push_back(
      has_reached
          ? fmt::format("that kernel can leave no room for {}, which every rank has reached",
                        name_call_and_group(first))
          : "no recorded call holds it up: an earlier kernel is stuck, is very slow, or waits for another rank");
  name_kernels(finding, root.absent, Role::culprit);
  blame_devices(finding, root);
  if (has_reached && root.bystanders.empty()) {
    finding.is_tie = true;
    finding.details.emplace_back(
        "it is so on every rank, so the call may instead be stuck on a link and hold the kernels up");
  }

  const std::string hardware =
      fmt::format("look for {} in dmesg on {}", finding.kernel && finding.kernel->is_sycl ? "GPU resets" : "Xid errors",
                  list_some(finding.hosts));
  const auto named = std::ranges::find_if(root.absent, [](const Participant& participant) {
    return participant.process->oldest_unfinished_kernel != nullptr;
  });
  if (named != root.absent.end()) {
    finding.help = advise_on_kernel(*named->process) + "; then " + hardware;
  } else {
    finding.help =
        first.process->kernels_are_followed ? hardware : "run again with --kernels to name the kernel, and " + hardware;
  }
  return finding;
}

Explanation explanation_of_device_stall() {
  return {Code::device_stall,
          "Ranks",
          "A GPU does not get through its own work",
          "The host has issued the call, but the GPU has not reached it within --timeout, and no recorded call "
          "holds it up. Something on that GPU does not end: a kernel that loops, fills the GPU or waits for another "
          "rank, or a faulty device.",
          "cpp",
          "__global__ void wait_for(volatile int* flag) {\n"
          "  while (*flag == 0) {}  // nothing ever sets it\n"
          "}",
          {"Run again with --kernels to name the kernel, or with --barriers to check its barriers too.",
           "Look for a CUDA error in the rank's output, and for Xid errors in dmesg on its host."}};
}

}  // namespace whyhang
