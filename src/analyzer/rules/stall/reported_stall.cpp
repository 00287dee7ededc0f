// The stalls of ranks that are known only from dumps and logs. Those hold no stack, heartbeat or length of wait, and do
// not show whether a GPU has reached a call, so less can be said of the same roots.
#include <fmt/format.h>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/ingest/common/observation.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

std::string name_machines(const Finding& finding) {
  if (!finding.hosts.empty()) return list_some(finding.hosts);
  return std::string(agree(finding.culprit_ranks, "its host", "their hosts"));
}

Finding explain_reported_absence(const Root& root) {
  Participants heard;
  Participants silent;
  for (const Participant& participant : root.absent)
    (participant.process->life == Life::silent ? silent : heard).push_back(participant);
  Finding finding =
      make_finding(silent.empty() ? Code::rank_stuck : Code::stall_unexplained, root, {.culprits = root.absent});
  add_hosts(finding, root.absent);
  const std::string absent = name_ranks(finding.culprit_ranks);
  finding.summary = fmt::format("{} never reached {}", absent, name_missed_call(callers_of_main_call(root.callers)));
  if (!heard.empty()) {
    finding.details.push_back(
        fmt::format("{} had no unfinished call: stuck or slow outside communication, or past a call that was skipped",
                    name_ranks(ranks_of(heard))));
    if (heard.front().member->communicator->traits().dumps_lack_transfers)
      finding.details.emplace_back("Gloo records no send or receive, so the cause may also be one that is never met");
  }
  if (!silent.empty()) finding.details.push_back(describe_life(ranks_of(silent), *silent.front().process));
  finding.help =
      silent.empty()
          ? fmt::format(
                "read the last output of {}; to see the line where a rank is stuck, run the job under `whyhang run`",
                absent)
          : fmt::format("add the files of {} if they exist; if not, read dmesg and the launcher's log on {}", absent,
                        name_machines(finding));
  return finding;
}

Finding explain_reported_device(const Root& root) {
  const Participant& first = root.absent.front();
  Finding finding{.code = Code::device_stall, .culprit_ranks = ranks_of(root.absent)};
  blame_devices(finding, root);
  const Ranks& ranks = finding.culprit_ranks;
  const bool is_overtaken = first.member != nullptr && first.member->head.overtaken;
  finding.summary = fmt::format("the {} of {} never {} {}", agree(ranks, "GPU", "GPUs"), name_ranks(ranks),
                                is_overtaken ? "reported the end of" : "started", name_call_and_group(first));
  const bool is_cuda = first.member == nullptr || first.member->communicator->traits().launches_cuda_kernels;
  const std::string_view error = is_cuda ? "a CUDA error" : "an error of the device";
  finding.details.push_back(
      is_overtaken
          ? fmt::format("the other members finished that call, which is what {} or a lost device looks like", error)
          : "no recorded call holds it up: an earlier kernel is stuck, or waits for another rank");
  finding.help = fmt::format("look for {} in the output of {}, and for {} errors in dmesg on {}", error,
                             name_ranks(ranks), is_cuda ? "Xid" : "the driver's", name_machines(finding));
  return finding;
}

Finding explain_reported_wait(const Root& root) {
  const Participant& first = root.callers.front();
  const Communicator& communicator = *first.member->communicator;
  const bool have_all_called = first.call != nullptr && first.call->signature.operation != trace::Operation::unknown &&
                               std::ssize(root.callers) == communicator.size && root.kind == RootKind::no_progress;
  // Dumps and watchdog lines hold no root, and no sizes of an all_to_all's parts.
  const bool may_differ = have_all_called && !needs_all_members(first.call->signature.operation);
  Finding finding =
      make_finding(have_all_called && !may_differ ? Code::transport_stall : Code::stall_unexplained, root, {});
  const std::string callers = name_ranks(ranks_of(root.callers));
  if (may_differ) {
    finding.summary = fmt::format("every member called {}, and it never finished", name_call_and_group(first));
    finding.details.emplace_back(
        "the ranks gave it different roots or sizes, which these files do not hold, or a link or a GPU failed");
    finding.help = "run the job under `whyhang run`, which compares those arguments";
  } else if (have_all_called) {
    finding.summary =
        fmt::format("every member made the same call, {}, and it never finished", name_call_and_group(first));
    finding.details.emplace_back("a link failed, or a GPU is stuck in earlier work");
    finding.help =
        "check the links and GPUs of these ranks; `whyhang run` also shows which GPU has not reached the call";
  } else if (root.kind == RootKind::cycle) {
    finding.summary = fmt::format("{} seem to wait for each other", callers);
    finding.details.emplace_back("that is a deadlock if each rank's calls run in order, which these files do not show");
    finding.help = "check that these ranks make their calls in the same order across groups";
  } else {
    finding.summary = fmt::format("{} never finished {}", callers, name_call_and_group(first));
    finding.details.emplace_back("no rank that left a dump or log is known to be missing from it");
    finding.help = "add the Flight Recorder dumps of all ranks, or run the job under `whyhang run`";
  }
  return finding;
}

}  // namespace

Outcome reported_stall(const Root& root) {
  const Participants& waiters = root.kind == RootKind::busy_device ? root.absent : root.callers;
  if (waiters.empty() || waiters.front().process->life != Life::reported)
    return Declined{"the evidence is a trace, and no dump or log"};
  if (root.kind == RootKind::absence) return explain_reported_absence(root);
  if (root.kind == RootKind::busy_device) return explain_reported_device(root);
  const bool is_unexplained = root.kind == RootKind::no_progress || (root.kind == RootKind::cycle && !root.proven);
  if (!is_unexplained || waiters.front().member == nullptr) return Declined{"a later rule says more"};
  return explain_reported_wait(root);
}

}  // namespace whyhang
