#include "monitor/verdict_printer.h"

#include <fmt/format.h>

#include <algorithm>
#include <iostream>
#include <utility>

#include "monitor/job_monitor.h"
#include "report/report.h"

namespace whyhang {

void VerdictPrinter::follow_job(const std::filesystem::path& job) {
  if (job.empty() || std::exchange(job_, job) == job) return;
  if (std::exchange(has_told_a_proof_, false)) proofs_of_earlier_jobs_.insert(proof_);
  stall_.reset();
}

bool VerdictPrinter::is_news(const Diagnosis& diagnosis) const {
  const Finding& root = diagnosis.findings.front();
  return !has_told_a_proof_ && (root.basis != Basis::stall || !stall_ || stall_->gist != gist_of(root));
}

void VerdictPrinter::tell(const Diagnosis& diagnosis) {
  const Finding& root = diagnosis.findings.front();
  const bool is_stall = root.basis == Basis::stall;
  std::cerr << fmt::format("whyhang: {}{}", is_stall ? "still waiting, slow or stuck: " : "",
                           render_text({diagnosis, {directory_}}, Palette(stderr)))
            << std::flush;
  has_told_a_proof_ = !is_stall;
  proof_ = gist_of(root);
  stall_.reset();
  const auto age = std::chrono::duration_cast<std::chrono::milliseconds>(
      std::chrono::duration<double>(root.age_seconds.value_or(0)));
  if (is_stall) stall_ = {gist_of(root), root.culprit_ranks, std::chrono::steady_clock::now() - age};
}

void VerdictPrinter::tell_all_clear() {
  if (!stall_) return;
  std::cerr << fmt::format("whyhang: cleared: the wait{} ended after {:.0f} s, and the job goes on\n",
                           stall_->awaited.empty() ? "" : " for " + name_ranks(stall_->awaited),
                           std::chrono::duration<double>(std::chrono::steady_clock::now() - stall_->since).count());
  stall_.reset();
}

const Finding* VerdictPrinter::new_straggler_in(const Diagnosis& diagnosis) {
  constexpr std::chrono::seconds kTimeToConfirm{2};
  const auto now = std::chrono::steady_clock::now();
  const auto before = std::exchange(stragglers_, {});
  const Finding* news = nullptr;
  for (const Finding& finding : diagnosis.findings) {
    if (finding.code != Code::straggler || !diagnosis.running) continue;
    const auto known = before.find(finding.culprit_ranks);
    const auto since = stragglers_[finding.culprit_ranks] = known == before.end() ? now : known->second;
    if (news != nullptr || now - since < kTimeToConfirm) continue;
    const bool has_line = !finding.locations.empty();
    const auto [told, is_first] = told_stragglers_.try_emplace(finding.culprit_ranks, has_line);
    if (is_first || (has_line && !std::exchange(told->second, true))) news = &finding;
  }
  return news;
}

void VerdictPrinter::tell_note(const Finding& note) { std::cerr << "whyhang: " + render_finding(note) << std::flush; }

void VerdictPrinter::conclude(const Diagnosis& diagnosis) {
  if (diagnosis.verdict == Verdict::healthy || diagnosis.verdict == Verdict::hazard) tell_all_clear();
  const auto was_told = [&](const Finding& finding) { return proofs_of_earlier_jobs_.contains(gist_of(finding)); };
  const bool is_old_news = !diagnosis.findings.empty() && std::ranges::all_of(diagnosis.findings, was_told);
  if (!has_told_a_proof_ && is_old_news && !diagnosis.running && diagnosis.verdict == Verdict::hazard)
    std::cerr << fmt::format("whyhang: the job finished in attempt {}, with no new fault\n", diagnosis.attempt);
  if (!has_told_a_proof_ && !is_old_news)
    std::cerr << "whyhang: " + render_text({diagnosis, {directory_}}, Palette(stderr)) << std::flush;
}

}  // namespace whyhang
