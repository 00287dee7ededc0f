// Sources number groups and calls each in their own way, so they cannot all be laid into one Job. Dumps and PyTorch's
// log can, and lend each other ranks. Each account that remains becomes a job, which also gets what the others state
// outright.
#include "analyzer/load/evidence.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <thread>
#include <utility>

#include "analyzer/ingest/dumps/dump_set.h"
#include "analyzer/ingest/logs/log_runs.h"
#include "analyzer/ingest/trace/trace_watcher.h"
#include "analyzer/load/machine_events.h"
#include "analyzer/model/words.h"

namespace whyhang {

struct TracedEvidence {
  ScratchFolder scratch;
  std::vector<std::filesystem::path> paths;
  TraceFiles files;
  TraceWatcher watcher;

  std::vector<Job> read(const ShowProgress& show_progress) {
    files = sort_trace_files(paths, "", files);
    std::vector<Job> jobs;
    std::erase_if(files.jobs, [&](const JobFiles& job) {
      jobs.push_back(watcher.read(job, {&files.damaged, show_progress}));
      const bool is_empty = jobs.back().processes.empty();
      if (is_empty) jobs.pop_back();
      return is_empty;
    });
    return jobs;
  }
};

namespace {

bool any_may_be_alive(const std::vector<Job>& jobs) {
  return std::ranges::any_of(jobs, [](const Job& job) {
    return std::ranges::any_of(job.processes,
                               [](const Process& process) { return !process.has_ended() && !process.is_attached(); });
  });
}

// The stalled hosts of a large job beat seldom, and each must be seen to.
std::chrono::milliseconds time_for_stalled_hosts(const TraceFiles& files) {
  std::optional<std::uint16_t> shortest;
  for (const auto& [path, host] : files.host_files) {
    for (std::size_t slot = 0; slot < host->size(); ++slot) {
      if (host->condition(slot).is_current) shortest = std::min(shortest.value_or(UINT16_MAX), host->beat().period_ms);
    }
  }
  return std::chrono::milliseconds(shortest.value_or(0) * 5 / 4);
}

void add_traces(Evidence& evidence, const ShowProgress& show_progress, std::chrono::milliseconds time_between_reads) {
  TracedEvidence& traced = *evidence.traced;
  const TraceFiles& files = traced.files;
  const auto started = std::chrono::steady_clock::now();
  evidence.jobs = traced.read(show_progress);
  if (any_may_be_alive(evidence.jobs)) {
    std::this_thread::sleep_until(started + time_between_reads);
    if (std::ranges::any_of(files.jobs, [&](const JobFiles& job) { return traced.watcher.has_news(job); })) {
      std::this_thread::sleep_until(started + std::min(time_for_stalled_hosts(files), 30 * time_between_reads));
      evidence.jobs.clear();
      evidence.jobs = traced.read(show_progress);
    }
  }
  for (const Job& job : evidence.jobs) {
    for (const Process& process : job.processes) {
      if (process.is_attached()) evidence.longest_timeout = std::min(evidence.longest_timeout, *process.attach_timeout);
    }
  }
  for (const auto& [path, problem] : files.damaged)
    evidence.skipped.push_back({traced.scratch.name_of(path), problem, true});
  if (files.older_files > 0)
    evidence.remarks.push_back(fmt::format("left out {} of earlier runs", count_of(files.older_files, "trace")));
}

// A rank's dump says more than its log, except for how it failed.
void add_log_to_dumps(Account log, Account& dumps) {
  const bool has_calls = std::ranges::any_of(
      dumps.observations, [](const Observation& dump) { return !dump.is_whole || !dump.calls.empty(); });
  if (!has_calls && !log.observations.empty()) dumps.observations.clear();
  if (dumps.observations.empty()) dumps.world_size = log.world_size;
  Ranks dumped;
  for (const Observation& dump : dumps.observations) dumped.insert(dump.rank);
  for (Observation& observation : log.observations) {
    if (dumped.contains(observation.rank)) continue;
    // Gloo's errors and the debug checks count calls apart from the recorder.
    const auto is_apart = [](const SeenGroup& group) { return !group.backend.runs_on_device; };
    if (!dumped.empty() && std::ranges::any_of(observation.groups, is_apart)) {
      for (SeenCall& call : observation.calls) call.is_unmatched = true;
    }
    dumps.observations.push_back(std::move(observation));
  }
  // Where there are dumps, they show which ranks are silent.
  if (dumped.empty()) dumps.has_unreadable_rank = dumps.has_unreadable_rank || log.has_unreadable_rank;
  dumps.notices.merge(log.notices);
}

void share_reported_faults(const std::vector<Account*>& accounts, std::vector<SeenFault> reported_faults) {
  std::set<std::optional<GlobalRank>> named;
  for (const SeenFault& seen : reported_faults) named.insert(seen.reported_fault.rank);
  for (const Account* account : accounts) {
    for (const SeenFault& seen : account->reported_faults) {
      if (named.insert(seen.reported_fault.rank).second || !seen.reported_fault.rank) reported_faults.push_back(seen);
    }
  }
  std::map<GlobalRank, std::pair<std::string, std::uint32_t>> processes;
  for (const Account* account : accounts) {
    for (const Observation& observation : account->observations) {
      if (observation.pid != 0) processes.try_emplace(observation.rank, observation.host, observation.pid);
    }
  }
  for (Account* account : accounts) {
    account->reported_faults = reported_faults;
    for (Observation& observation : account->observations) {
      if (observation.pid == 0) std::tie(observation.host, observation.pid) = processes[observation.rank];
    }
  }
}

// For files that state their own rank. Of two that claim one rank, either may be out of date.
Account account_of_ranks(std::vector<Observation> observations, std::vector<Skipped>& skipped) {
  Account account;
  std::map<GlobalRank, int> claims;
  for (const Observation& observation : observations) ++claims[observation.rank];
  for (Observation& observation : observations) {
    for (const SeenGroup& group : observation.groups) account.world_size = std::max(account.world_size, group.size);
    if (claims[observation.rank] == 1) {
      account.observations.push_back(std::move(observation));
      continue;
    }
    account.has_unreadable_rank = true;
    skipped.push_back({observation.origin, "is of a rank that another file is of too; remove the older one", true});
  }
  return account;
}

void add_observed_jobs(Inputs& inputs, Evidence& evidence) {
  std::vector<Observation> dumps = std::exchange(inputs.observations[kDumps], {});
  const bool lacks_a_dump =
      std::ranges::any_of(inputs.skipped, [&](const Skipped& file) { return is_named_like_a_dump(file.name, dumps); });
  Account torch = account_of_dumps(std::move(dumps), evidence.skipped);
  torch.has_unreadable_rank = torch.has_unreadable_rank || lacks_a_dump || inputs.has_damaged_dump;
  Account log = account_of_torch_logs(inputs.torch_logs, evidence.skipped);
  const std::string torch_kind = log.observations.empty()     ? "dumps"
                                 : torch.observations.empty() ? "logs"
                                                              : "dumps and logs";
  std::vector<SeenFault> reported_faults;
  for (const Observation& observation : log.observations)
    std::ranges::copy(observation.reported_faults, std::back_inserter(reported_faults));
  Account nccl = account_of_nccl_logs(std::move(inputs.nccl_logs), evidence.skipped);
  for (Account* account : {&torch, &nccl}) {
    account->has_failure = log.has_failure;
    account->was_ended_from_outside = log.was_ended_from_outside;
  }
  add_log_to_dumps(std::move(log), torch);
  for (const Account* account : {&torch, &nccl}) {
    if (!account->observations.empty() || account->notices.empty()) continue;
    std::ranges::copy(account->notices, std::back_inserter(evidence.remarks));
    if (inputs.traces.empty()) evidence.kind = "logs";
  }
  Account ras = account_of_ras(std::move(inputs.ras_reports));
  share_reported_faults({&torch, &nccl, &ras}, std::move(reported_faults));

  const auto add = [&](Account account, std::string_view kind) {
    evidence.observed_jobs.push_back(make_job(std::move(account), std::string(kind)));
  };
  if (!torch.observations.empty()) add(std::move(torch), torch_kind);
  if (!nccl.observations.empty()) add(std::move(nccl), "NCCL's logs");
  // A fault that is stated outright makes a job even where no rank's calls are known.
  if (!ras.observations.empty() || (evidence.observed_jobs.empty() && !ras.reported_faults.empty()))
    add(std::move(ras), "ncclras reports");
  for (auto& [kind, observations] : inputs.observations) {
    Account account = account_of_ranks(std::move(observations), evidence.skipped);
    if (!account.observations.empty()) add(std::move(account), kind);
  }
}

}  // namespace

Evidence gather_evidence(std::span<const std::filesystem::path> paths, const ShowProgress& show_progress,
                         std::chrono::milliseconds time_between_reads) {
  const auto traced = std::make_shared<TracedEvidence>();
  Inputs inputs = read_inputs(paths, traced->scratch, show_progress);
  traced->paths = inputs.traces;
  Evidence evidence{.skipped = inputs.skipped, .longest_timeout = inputs.shortest_stall, .traced = traced};
  add_traces(evidence, show_progress, time_between_reads);
  add_observed_jobs(inputs, evidence);
  evidence.logs = std::move(inputs.torch_logs);
  const bool has_events =
      std::ranges::any_of(evidence.logs, [](const LoggedRun& log) { return !log.machines.events.empty(); });
  if (has_events && evidence.jobs.empty() && evidence.observed_jobs.empty()) {
    evidence.jobs.emplace_back();
    evidence.kind = "logs";
  }

  // A file that was named outright was meant as evidence.
  const auto is_fatal = [&](const Skipped& file) {
    return file.is_damaged || std::ranges::count(paths, std::filesystem::path(file.name)) != 0;
  };
  if (const auto file = std::ranges::find_if(evidence.skipped, is_fatal);
      evidence.jobs.empty() && evidence.observed_jobs.empty() && file != evidence.skipped.end())
    throw InputError(fmt::format("{} {}{}", file->name, file->reason,
                                 file->is_damaged ? "" : "; docs/post-mortem.md lists what is read"));
  return evidence;
}

bool read_histories_behind(std::span<const Finding> findings, Evidence& evidence) {
  TracedEvidence& traced = *evidence.traced;
  if (evidence.kind != "traces" || evidence.jobs.size() != traced.files.jobs.size() ||
      !traced.watcher.want_histories_behind(findings, evidence.jobs, traced.files.jobs))
    return false;
  evidence.jobs.clear();
  evidence.jobs = traced.read({});
  for (Job& job : evidence.jobs) add_machine_events(evidence.logs, job);
  return true;
}

}  // namespace whyhang
