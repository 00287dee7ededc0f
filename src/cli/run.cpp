#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <set>

#include "cli/report/report.h"
#include "cli/watched_job.h"

namespace whyhang::cli {
namespace {

void print(const Diagnosis& diagnosis, const JobOptions& options) {
  std::cerr << "whyhang: " + render_text({diagnosis, {options.directory}}) << std::flush;
}

int exit_like(int status) {
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, WTERMSIG(status));
  std::signal(WTERMSIG(status), SIG_DFL);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  kill(getpid(), WTERMSIG(status));
  constexpr int kShellSignalBase = 128;
  return kShellSignalBase + WTERMSIG(status);
}

}  // namespace

int run(const JobOptions& options, bool kill_on_hang) {
  WatchedJob job(options, kRunTimeout, {});
  std::set<std::string> told;
  bool told_a_proof = false;
  while (!job.tree().status()) {
    if (const auto signal = job.tree().wait(job.pause())) job.tree().forward(*signal);
    const std::optional<Diagnosis> diagnosis = job.poll();
    if (!diagnosis) continue;
    const Finding& root = diagnosis->findings.front();
    if (told.insert(gist_of(root)).second && !told_a_proof) print(*diagnosis, options);
    told_a_proof = told_a_proof || root.basis != Basis::stall;

    // A job that computes wrongly and goes on is not hung.
    const auto stops_job = [&](const Finding& finding) {
      return finding.verdict >= Verdict::failed && (finding.basis != Basis::stall || options.timeout);
    };
    if (kill_on_hang && !job.tree().status() && std::ranges::any_of(diagnosis->findings, stops_job)) {
      std::cerr << "whyhang: ending the job, as --on-hang kill asks\n";
      job.tree().kill_all();
      return kFound;
    }
  }
  if (!told_a_proof) print(job.conclude(), options);
  return exit_like(*job.tree().status());
}

}  // namespace whyhang::cli
