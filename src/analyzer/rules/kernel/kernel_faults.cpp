// What the barrier check finds in each distinct launch, with one finding for a fault however many launches show it.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <set>

#include "analyzer/describe/kernel_findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

// A running job is diagnosed again and again, and a hang must not wait for these.
constexpr std::chrono::seconds kLongestCheckOfARunningJob{2};

class KernelFaults {
 public:
  void add(const Process& process, const KernelLaunch& launch) {
    const barrier::Result& result = check_launch(process, launch);
    KernelTally& tally = tallies_[launch.symbol];
    tally = {std::max(tally.analysed, result.tally.analysed), std::max(tally.noted, result.tally.noted),
             std::max(tally.skipped, result.tally.skipped), std::max(tally.unsettled, result.tally.unsettled),
             std::max(tally.without_barriers, result.tally.without_barriers)};
    for (const Finding& fault : result.findings) {
      if (fault.code == Code::kernel_not_analysed) {
        Unread& unread = unread_.try_emplace({fault.details, fault.help}, Unread{fault}).first->second;
        unread.kernels.insert(name_kernel(launch));
      } else {
        add_fault(fault, process, launch);
      }
    }
  }

  KernelTally tally() const {
    KernelTally sum;
    for (const auto& [symbol, tally] : tallies_) sum += tally.skipped > 0 ? KernelTally{.skipped = 1} : tally;
    return sum;
  }

  void append_to(Findings& findings) const {
    const Findings hangs = findings;
    for (const Finding& fault : faults_) {
      const auto tells_it = [&](const Finding& hang) { return is_same_kernel_fault(fault, hang); };
      if (std::ranges::none_of(hangs, tells_it)) findings.push_back(fault);
    }
    for (const auto& [reason, unread] : unread_) {
      Finding& finding = findings.emplace_back(unread.first);
      finding.verdict = Verdict::healthy;
      if (unread.kernels.size() == 1) continue;
      finding.summary = barrier::summarise_skips(finding, unread.kernels.size());
      finding.details.push_back("they are " + list_some({unread.kernels.begin(), unread.kernels.end()}));
      finding.kernel.reset();
      finding.locations.clear();
    }
  }

 private:
  struct Unread {
    Finding first;
    std::set<std::string> kernels;
  };

  static auto weight_of(const Finding& fault) { return std::pair(fault.severity, fault.witness.has_value()); }

  // Only the ranks whose launches show the fault at its worst are named.
  void add_fault(const Finding& fault, const Process& process, const KernelLaunch& launch) {
    auto known =
        std::ranges::find_if(faults_, [&](const Finding& other) { return is_same_kernel_fault(fault, other); });
    if (known != faults_.end() && weight_of(fault) < weight_of(*known)) return;
    if (known == faults_.end() || weight_of(fault) > weight_of(*known)) {
      known = known == faults_.end() ? faults_.insert(known, fault) : known;
      *known = fault;
      known->details.push_back(fmt::format("the launch was {}{}", describe_launch(launch),
                                           launch.device.empty() ? "" : ", on " + launch.device));
      known->verdict = fault.severity == Severity::note ? Verdict::healthy : Verdict::hazard;
      attach_launch(*known, launch);
    }
    add_launching_rank(*known, process, process.rank, launch);
  }

  Findings faults_;
  std::map<std::pair<std::vector<std::string>, std::string>, Unread> unread_;  // by reason and remedy
  std::map<std::string, KernelTally> tallies_;                                 // by symbol
};

}  // namespace

void kernel_faults(const Job& job, const std::vector<Root>&, Seconds, Diagnosis& diagnosis, Findings& findings) {
  const auto any = [&](auto condition) { return std::ranges::any_of(job.processes, condition); };
  if (!any(&Process::wants_barriers_checked)) return;
  const bool is_running = any([](const Process& process) { return process.life == Life::running; });
  const auto deadline = std::chrono::steady_clock::now() + kLongestCheckOfARunningJob;
  KernelFaults faults;
  std::size_t postponed = 0;
  for (const Process& process : job.processes) {
    for (const KernelLaunch& launch : process.distinct_launches) {
      if (is_running && std::chrono::steady_clock::now() > deadline && !was_checked(process, launch)) {
        ++postponed;
      } else {
        faults.add(process, launch);
      }
    }
  }
  faults.append_to(findings);
  const KernelTally tally = faults.tally();
  (diagnosis.kernels ? *diagnosis.kernels : diagnosis.kernels.emplace()) += tally;
  if (postponed > 0) {
    diagnosis.remarks.push_back(fmt::format(
        "kernel launches whose barriers are yet to be checked: {}; analyse the traces once the job has ended",
        postponed));
  }

  const bool is_blind = any([](const Process& one) { return one.wants_barriers_checked && !one.kernels_are_followed; });
  const bool knows_nothing = job.communicators.empty() && tally.analysed == 0 && tally.skipped > 0;
  if (is_blind || knows_nothing) diagnosis.verdict = std::max(diagnosis.verdict, Verdict::inconclusive);
}

Explanation explanation_of_barrier_divergence() {
  return {Code::barrier_divergence,
          "Kernels",
          "Only some threads of a block reach a barrier",
          "The others go to another barrier, or pass this one a different number of times. That is undefined in "
          "CUDA and SYCL, and whether it hangs depends on the target. Warps with different roles can also wait for "
          "each other for ever, at a named barrier, an mbarrier, a cluster barrier, setmaxnreg or a spin loop. A "
          "witness gives a launch and a block in which it happens, found by replaying the kernel on the CPU.",
          "cpp",
          "for (int i = threadIdx.x; i < length; i += blockDim.x) {  // 300 items, 128 threads\n"
          "  tile[threadIdx.x] = row[i];\n"
          "  __syncthreads();\n"
          "}",
          {"Give all threads the same number of rounds, and put the bounds check around the work, not around the "
           "barrier.",
           "Move the barrier out of a branch that depends on the thread or its data.",
           "Where warps have roles, let all roles skip the same tiles, and count every warp that uses a barrier."}};
}

Explanation explanation_of_exit_before_barrier() {
  return {Code::exit_before_barrier,
          "Kernels",
          "Some threads return before a barrier that the others wait at",
          "On some targets the barrier goes on without threads that have exited, and on others it waits for good. "
          "So a kernel that has always worked can hang once it is ported. The severity follows --target.",
          "cpp",
          "if (item.get_global_id(0) >= n) return;\n"
          "tile[item.get_local_id(0)] = input[item.get_global_id(0)];\n"
          "sycl::group_barrier(item.get_group());",
          {"Replace the return with a flag that guards the work, so that every thread reaches every barrier.",
           "Return early only on a condition that is equal for the whole block."}};
}

Explanation explanation_of_kernel_not_analysed() {
  return {Code::kernel_not_analysed,
          "Kernels",
          "A kernel's barriers were not checked",
          "The check reads PTX, SPIR-V, and with nvdisasm the machine code for sm_80 to sm_121. This kernel has none "
          "of those, or something in it is beyond the check, and the finding says which. It is no evidence for or "
          "against the kernel.",
          "sh",
          "nvcc -gencode arch=compute_75,code=sm_75 -c kernel.cu  # older machine code alone\n"
          "whyhang barriers kernel.o",
          {"Build with PTX, such as by -gencode arch=compute_90,code=compute_90 or TORCH_CUDA_ARCH_LIST=9.0+PTX.",
           "Install nvdisasm, such as by pip install 'whyhang[sass]'."}};
}

}  // namespace whyhang
