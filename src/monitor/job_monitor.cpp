#include "monitor/job_monitor.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "analyzer/diagnose/diagnose.h"
#include "analyzer/views/overview.h"
#include "monitor/live_traces.h"
#include "monitor/shared_watch.h"
#include "trace/reader.h"

namespace whyhang {

std::string gist_of(const Finding& finding) {
  const bool may_move = finding.locations.empty() || !finding.stacks.empty();
  return fmt::format("{} {} {}", name_of(finding.code), ranges_of(finding.culprit_ranks),
                     may_move ? 0 : finding.locations.front().line);
}

Diagnosis JobMonitor::look(Jobs which) {
  constexpr int kRestPerReadingTime = 10;
  const auto started = Clock::now();
  jobs_.clear();
  files_ = options_.find_traces();
  for (const JobFiles& files : files_.jobs) {
    DamagedFiles damaged;  // a rank may be creating its file just now
    const Job& job = jobs_.emplace_back(watcher_.read(files, {options_.only_reads ? &damaged : nullptr, {}}));
    if (!options_.only_reads) {
      state_printer_.update(job, files, options_.timeout);
      rescue_live_traces(job, files);
    }
    const bool is_past =
        &files != &files_.jobs.back() && std::ranges::none_of(job.processes, [](const Process& process) {
          return process.life == Life::running || process.life == Life::stopped;
        });
    if (which == Jobs::current && is_past) jobs_.pop_back();
  }
  Diagnosis diagnosis = diagnose(jobs_, options_.timeout, options_.allowances);
  rest_ = std::chrono::duration_cast<std::chrono::milliseconds>((Clock::now() - started) * kRestPerReadingTime);
  return diagnosis;
}

Diagnosis JobMonitor::try_to_look(Jobs which) {
  try {
    return look(which);
  } catch (const std::exception& error) {
    return {.remarks = {error.what()}};
  }
}

bool JobMonitor::confirms(const Diagnosis& diagnosis) {
  constexpr Seconds kLongestWaitForLateRanks = 1;
  const Finding* root = root_cause_in(diagnosis);
  const std::string before = std::exchange(gist_, root == nullptr || root->is_latent() ? "" : gist_of(*root));
  if (before.empty()) first_seen_ = Clock::now();
  if (root == nullptr || before.empty() || before != gist_) return false;
  return !root->may_sharpen || age_of_error() >= kLongestWaitForLateRanks;
}

Diagnosis JobMonitor::with_native_stacks(Diagnosis diagnosis) {
  WHYHANG_ASSERT(!diagnosis.findings.empty());
  const Finding& root = diagnosis.findings.front();
  if (root.basis != Basis::stall || !ask_for_native_stacks(root, files_.jobs)) return diagnosis;
  Diagnosis fuller = try_to_look();
  return !fuller.findings.empty() && fuller.findings.front().code == root.code ? fuller : diagnosis;
}

// A stall may clear and another come, so those are told apart by how far the job had got.
bool JobMonitor::claim_report_of(const Finding& root) const {
  if (root.basis != Basis::stall) return claim_final_report();
  trace::Hash stall = trace::Hash().add(gist_of(root));
  try {
    stall.add(trace::read_header(files_.lowest_rank).records_begun);
  } catch (const trace::ReadError&) {
    return true;
  }
  return claim_to_tell(files_.lowest_rank, fmt::format("stall-{:x}", stall.value()));
}

bool JobMonitor::claim_final_report() const { return claim_to_tell(files_.lowest_rank, kFinalReport); }

}  // namespace whyhang
