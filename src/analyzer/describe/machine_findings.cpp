// A death, a stall or an error of the device is how a machine's failure looks from inside the job. So an event explains
// such a finding, if that blames nobody, or ranks that the event may be about. It never overrules a fault of the
// program.
#include "analyzer/describe/machine_findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "analyzer/model/words.h"

namespace whyhang {
namespace {

using EventKind = MachineEventKind;
using Events = std::vector<const MachineEvent*>;

bool is_of_network(const MachineEvent& event) {
  return event.kind == EventKind::port_failure || event.kind >= EventKind::link_error;
}
bool is_a_kill(const MachineEvent& event) {
  return event.kind == EventKind::node_failure || event.kind == EventKind::out_of_memory ||
         event.kind == EventKind::eviction;
}
bool blames_nobody(const Finding& finding) { return finding.culprit_ranks.empty() || finding.is_tie; }

std::string name_event(const MachineEvent& event) {
  const std::string on_host =
      event.host.empty() ? "" : " on " + event.host + (event.node.empty() ? "" : " (node " + event.node + ")");
  const std::string rank = event.rank ? name_ranks({*event.rank}) : "";
  switch (event.kind) {
    case EventKind::gpu_fault:
    case EventKind::kernel_fault:
      return fmt::format("the GPU {}{}{} reported {}", rank.empty() ? "" : "of " + rank + " ", "at " + event.device,
                         on_host, event.text);
    case EventKind::port_failure:
      return fmt::format("the InfiniBand adapter{}{} reported: {}", event.device.empty() ? "" : " " + event.device,
                         on_host, event.text);
    case EventKind::device_error:
      return fmt::format("{}{} met a {}", rank.empty() ? "a process" : rank, on_host, event.text);
    case EventKind::link_error:
      return fmt::format("{} got {} from {}{}", event.host, event.text, event.peer,
                         event.device.empty() ? "" : ", through " + event.device);
    case EventKind::socket_error:
      return fmt::format("{} lost its socket to {}: {}", event.host, event.peer, event.text);
    case EventKind::out_of_memory:
      if (event.pid == 0) break;
      return fmt::format("{}{}, and {} was killed for it", event.text, on_host,
                         rank.empty() ? fmt::format("process {}", event.pid) : rank);
    case EventKind::node_failure:
    case EventKind::eviction: break;
  }
  return event.text + on_host;
}

std::string advise_on_event(const MachineEvent& event, const Finding& finding) {
  const std::string hosts = finding.hosts.empty() ? "that machine" : list_some(finding.hosts);
  switch (event.kind) {
    case EventKind::out_of_memory:
      return "use less host memory (fewer loader workers, smaller caches), or raise the job's limit";
    case EventKind::eviction: return "give the pods the resources and the priority that they need, and restart the job";
    case EventKind::node_failure: return fmt::format("restart the job without {}", hosts);
    case EventKind::port_failure:
      return fmt::format("restart the job without {}, and check that port and its cable with ibstat", hosts);
    case EventKind::link_error:
    case EventKind::socket_error:
      return fmt::format("check that the ranks on {} were alive; if so, check the network there", hosts);
    default:
      if (event.is_of_hardware)
        return fmt::format("restart the job without {}, and have that GPU reset and tested", hosts);
      return "this is most often a bug in a kernel; CUDA_LAUNCH_BLOCKING=1 shows which, and compute-sanitizer why";
  }
}

bool has_met_device_error(const Job& job, GlobalRank rank) {
  return std::ranges::any_of(job.machine_events, [&](const MachineEvent& event) {
    return event.kind == EventKind::device_error && event.rank == rank;
  });
}

// Its own GPU has said that a kernel did wrong, which no other GPU's fault explains.
bool has_met_a_bug(const Job& job, GlobalRank rank) {
  return std::ranges::any_of(job.machine_events, [&](const MachineEvent& event) {
    const trace::DeviceError* error = trace::device_error_numbered(trace::number_of_device_error(event.text));
    return event.rank == rank && (event.kind == EventKind::kernel_fault || (error != nullptr && error->is_of_a_kernel));
  });
}

bool may_be_on_host(const Job& job, GlobalRank rank, const MachineEvent& event) {
  const auto host = job.hosts_of_ranks.find(rank);
  return host == job.hosts_of_ranks.end() || event.host.empty() || host->second == event.host;
}

bool explains(const MachineEvent& event, const Finding& finding, const Job& job) {
  constexpr std::array kSymptoms{Code::rank_stuck,   Code::rank_stopped,    Code::rank_died,        Code::rank_failed,
                                 Code::device_stall, Code::transport_stall, Code::stall_unexplained};
  if (finding.severity != Severity::error || std::ranges::count(kSymptoms, finding.code) == 0) return false;
  const bool is_wait_for_nobody = blames_nobody(finding) && finding.code != Code::rank_failed;
  // A peer's end gives the same errors as a bad link.
  if (is_of_network(event)) return is_wait_for_nobody && finding.code != Code::rank_died;
  if (is_wait_for_nobody) {
    if (event.may_be_old || event.rank) return !event.may_be_old;
    const bool is_of_the_job =
        std::ranges::any_of(job.hosts_of_ranks, [&](const auto& known) { return known.second == event.host; });
    if (event.is_of_a_pod && !is_of_the_job) return false;
    return event.is_of_hardware || (is_a_kill(event) && event.pid == 0 && finding.code != Code::transport_stall);
  }
  return std::ranges::any_of(finding.culprit_ranks, [&](GlobalRank rank) {
    // One GPU's fault reaches its neighbours over NVLink.
    const bool is_sure_of_host = !event.host.empty() && job.hosts_of_ranks.contains(rank);
    const bool shows_on_device = has_met_device_error(job, rank) || finding.code == Code::device_stall;
    if (event.kind == EventKind::gpu_fault && event.rank != rank && has_met_a_bug(job, rank)) return false;
    if (event.kind == EventKind::gpu_fault && shows_on_device && is_sure_of_host)
      return may_be_on_host(job, rank, event);
    if (event.may_be_old || (event.rank ? event.rank != rank : !may_be_on_host(job, rank, event))) return false;
    if (finding.code == Code::rank_failed) return !is_a_kill(event) && shows_on_device;
    if (is_a_kill(event))
      return finding.code == Code::rank_died || finding.code == Code::stall_unexplained || event.rank;
    return event.rank || (event.is_of_hardware && is_sure_of_host);
  });
}

// A host that is at one end of every failed link, of several, is their one explanation.
std::vector<std::string> ends_of_links(const Events& links) {
  std::set<std::string> ends;
  for (const MachineEvent* link : links) ends.insert({link->host, link->peer});
  for (const std::string& end : ends) {
    const auto touches = [&](const MachineEvent* link) { return link->host == end || link->peer == end; };
    if (ends.size() > 2 && std::ranges::all_of(links, touches)) return {end};
  }
  return {ends.begin(), ends.end()};
}

void name_hosts(Finding& finding, const Events& alike, const Job& job) {
  const MachineEvent& first = *alike.front();
  std::set<std::string> hosts;
  if (first.kind < EventKind::link_error) {
    for (const MachineEvent* event : alike) hosts.insert(event->node.empty() ? event->host : event->node);
    hosts.erase("");
    const auto lacks_its_node = [](const MachineEvent* event) { return event->is_of_a_pod && event->node.empty(); };
    finding.is_fault_of_hosts = first.is_of_hardware && !hosts.empty() && std::ranges::none_of(alike, lacks_its_node);
    if (!hosts.empty()) finding.hosts.assign(hosts.begin(), hosts.end());
    return;
  }
  finding.hosts = ends_of_links(alike);
  for (const auto& [rank, host] : job.hosts_of_ranks) hosts.insert(host);
  // Only where every rank is known to have been in the call is a peer's end ruled out.
  finding.is_fault_of_hosts =
      first.kind == EventKind::link_error && finding.code == Code::transport_stall && finding.hosts.size() <= 2 &&
      std::ranges::all_of(finding.hosts, [&](const std::string& host) { return hosts.contains(host); });
}

// A rank whose GPU has failed, or that was killed, is the culprit whoever else has stalled.
void name_culprits(Finding& finding, const Events& alike) {
  Ranks ranks;
  for (const MachineEvent* event : alike) {
    if (event->rank && !event->may_be_old && !is_of_network(*event)) ranks.insert(*event->rank);
  }
  if (ranks.empty()) return;
  for (const GlobalRank rank : finding.culprit_ranks) {
    if (finding.code != Code::rank_failed) finding.waiting_ranks.insert(rank);
  }
  for (const GlobalRank rank : ranks) finding.waiting_ranks.erase(rank);
  for (Location& location : finding.locations) {
    const auto is_blamed = [&](GlobalRank rank) { return ranks.contains(rank); };
    if (location.role == Role::culprit && std::ranges::none_of(location.ranks, is_blamed))
      location.role = Role::waiting;
  }
  finding.culprit_ranks = ranks;
  finding.is_tie = false;
}

// `events` are in the order in which they say most.
void explain_by(Finding& finding, const Events& events, const Job& job) {
  constexpr std::size_t kMaxEventsShown = 3;
  const MachineEvent& first = *events.front();
  Events alike = events;
  std::erase_if(alike, [&](const MachineEvent* event) {
    return event->kind != first.kind || event->is_of_hardware != first.is_of_hardware;
  });
  const bool is_new = finding.summary.empty();
  std::vector<std::string> told;
  for (const MachineEvent* event : events) {
    const std::string text =
        name_event(*event) +
        (event->may_be_old && !is_of_network(*event) ? "; its log does not tie it to this job" : "");
    const bool is_in_summary = event->kind == EventKind::device_error && finding.summary.ends_with(event->text);
    if (!is_in_summary && told.size() < kMaxEventsShown && std::ranges::count(told, text) == 0) told.push_back(text);
  }
  const bool is_the_cause = first.kind < EventKind::kernel_fault || first.is_of_hardware;
  if (is_new || blames_nobody(finding) || first.kind == EventKind::gpu_fault) name_culprits(finding, alike);
  if (is_the_cause && !told.empty()) finding.details.clear();  // they guess at the cause
  if (is_new || (is_the_cause && !told.empty() && first.kind != EventKind::device_error)) {
    std::swap(finding.summary, told.front());
    std::erase(told, "");
  }
  finding.details.insert(finding.details.begin(), told.begin(), told.end());
  name_hosts(finding, alike, job);
  if (is_new || is_the_cause || first.kind != EventKind::device_error) finding.help = advise_on_event(first, finding);
}

Finding finding_of_its_own(const MachineEvent& event) {
  return {.code = is_of_network(event) ? Code::transport_stall
                  : is_a_kill(event)   ? Code::rank_died
                                       : Code::rank_failed,
          .verdict = Verdict::failed};
}

// In a job that shows no fault of its own. Traces show whether their ranks have survived it.
bool has_ended_the_job(const MachineEvent& event, const Job& job) {
  const auto is_traced = [](const Process& process) { return process.life < Life::reported; };
  if (std::ranges::any_of(job.processes, is_traced)) return false;
  if (is_of_network(event) && event.may_be_old) return false;
  if (job.processes.empty())
    return event.kind != EventKind::kernel_fault &&
           (event.kind != EventKind::out_of_memory || event.pid == 0 || event.rank);
  return !event.may_be_old && !event.is_of_a_pod &&
         (event.rank || event.pid == 0 || event.is_of_hardware || is_of_network(event));
}

}  // namespace

void add_machine_evidence(const Job& job, std::vector<Finding>& findings, std::vector<std::string>& remarks) {
  Events unused;
  for (const MachineEvent& event : job.machine_events) unused.push_back(&event);
  std::ranges::stable_sort(unused, {}, [](const MachineEvent* event) {
    return std::tuple(!event->is_of_hardware, event->kind, event->may_be_old, !event->rank, event->host.empty());
  });
  const auto take = [&](const auto& condition) {
    const auto rest = std::ranges::stable_partition(unused, condition);
    Events taken(unused.begin(), rest.begin());
    unused.erase(unused.begin(), rest.begin());
    return taken;
  };
  for (Finding& finding : findings) {
    const Events events = take([&](const MachineEvent* event) { return explains(*event, finding, job); });
    if (!events.empty()) explain_by(finding, events, job);
  }

  const bool has_error = std::ranges::count(findings, Severity::error, &Finding::severity) != 0;
  const Events own = take([&](const MachineEvent* event) {
    // A failed GPU of a rank's is worth its own finding beside any other.
    if (has_error) return event->kind == EventKind::gpu_fault && event->rank && !event->may_be_old;
    return has_ended_the_job(*event, job);
  });
  if (!own.empty()) {
    Finding finding = finding_of_its_own(*own.front());
    explain_by(finding, own, job);
    const bool are_stalls =
        std::ranges::all_of(findings, [](const Finding& other) { return other.basis == Basis::stall; });
    // The ranks still wait, whatever for.
    for (const Finding& stall : findings) {
      if (!are_stalls || stall.severity != Severity::error) continue;
      finding.age_seconds = std::max(finding.age_seconds, stall.age_seconds);
      for (const Ranks* ranks : {&stall.culprit_ranks, &stall.waiting_ranks})
        std::ranges::set_difference(*ranks, finding.culprit_ranks,
                                    std::inserter(finding.waiting_ranks, finding.waiting_ranks.end()));
    }
    if (are_stalls) std::erase_if(findings, [](const Finding& other) { return other.severity == Severity::error; });
    findings.push_back(std::move(finding));
  }

  std::vector<std::string> others;
  for (const MachineEvent* event : unused) {
    if (event->kind < EventKind::device_error) others.push_back(name_event(*event));
  }
  if (!others.empty()) remarks.push_back("this may be of another job or time: " + list_some(others));
}

}  // namespace whyhang
