#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/match/transfers.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

// By ncclResult_t.
std::string name_error(std::uint8_t error) {
  switch (error) {
    case 1: return "a CUDA error";
    case 2: return "a system error";
    case 3: return "an internal error";
    case kInvalidUsage: return "invalid usage";
    case kRemoteError: return "a remote error";
    case 8: return "a timeout";
    default: return fmt::format("error {}", error);
  }
}

bool has_arrived(const Call* call) {
  return call != nullptr && (call->stage == Stage::running || call->progress == trace::Progress::finished);
}

// Each of them must be seen to have got there on the device.
bool have_all_arrived(const Participant& participant) {
  if (participant.call == nullptr || participant.call->stage != Stage::running) return false;
  const Call& call = *participant.call;
  if (call.channel != nullptr) return has_arrived(counterpart_of(*participant.member, *call.channel, call.index()));
  const Communicator& communicator = *participant.member->communicator;
  return communicator.has_all_members() && std::ranges::all_of(communicator.members, [&](const Member* member) {
           return has_arrived(member->collectives.at(call.index()));
         });
}

// A remote error is about someone else, and NCCL does not say whom. Invalid usage is about no machine.
void explain_errors(Finding& finding, const Root& root) {
  std::map<std::uint8_t, Ranks> reporters;
  for (const Participant& participant : root.callers) {
    const std::uint8_t error = participant.member->error;
    if (error != 0) reporters[error].insert(participant.rank());
    const bool points_here = error != 0 && error != kRemoteError && error != kInvalidUsage &&
                             std::ranges::count(finding.hosts, participant.process->host) == 0;
    if (points_here) finding.hosts.push_back(participant.process->host);
  }
  std::vector<std::string> reports;
  reports.reserve(reporters.size());
  for (const auto& [error, ranks] : reporters)
    reports.push_back(fmt::format("{} on {}", name_error(error), name_ranks(ranks)));
  finding.summary =
      fmt::format("NCCL reported {} in {}", list_some(reports), root.callers.front().member->communicator->name);
  finding.details.emplace_back("no rank is missing from its calls, and their recorded arguments agree");
}

bool has_invalid_usage(const Participant& participant) { return participant.member->error == kInvalidUsage; }

// Its markers bracket a whole graph, so a member may stand in any kernel of it, before the call or after.
bool may_stand_in_a_graph(const Participant& participant) {
  const Call* call = participant.call;
  const auto is_replaying = [](const Call* part) {
    return part != nullptr && part->replayed && part->stage == Stage::running;
  };
  if (call == nullptr) return false;
  if (call->channel != nullptr)
    return is_replaying(call) || is_replaying(counterpart_of(*participant.member, *call->channel, call->index()));
  return std::ranges::any_of(participant.member->communicator->members,
                             [&](const Member* member) { return is_replaying(member->collectives.at(call->index())); });
}

// A remote error says only that a peer has gone, as one does when its watchdog gives up.
bool may_be_stuck_in_a_graph(const Root& root) {
  const auto has_own_error = [](const Participant& participant) {
    return participant.member != nullptr && participant.member->error != 0 && participant.member->error != kRemoteError;
  };
  return std::ranges::any_of(root.callers, may_stand_in_a_graph) && std::ranges::none_of(root.callers, has_own_error);
}

// A host that has stalled links to several others, and is on every one, is their one explanation.
std::vector<std::string> hosts_of(const std::vector<StalledLink>& links) {
  std::set<std::string> hosts;
  for (const StalledLink& link : links) hosts.insert({link.sender->host, link.receiver->host});
  for (const std::string& host : hosts) {
    const auto touches = [&](const StalledLink& link) {
      return link.sender->host == host || link.receiver->host == host;
    };
    if (hosts.size() > 2 && std::ranges::all_of(links, touches)) return {host};
  }
  return {hosts.begin(), hosts.end()};
}

void name_links(Finding& finding, const std::vector<StalledLink>& links) {
  constexpr std::size_t kMaxLinksShown = 3;
  for (const StalledLink& link : std::span(links).first(std::min(links.size(), kMaxLinksShown))) {
    finding.details.push_back(
        fmt::format("what {} on {} sends does not reach {} on {} (NCCL's {} {})", name_ranks({link.sender->rank}),
                    link.sender->host, name_ranks({link.receiver->rank}), link.receiver->host,
                    link.channels.size() == 1 ? "channel" : "channels", fmt::join(link.channels, ", ")));
  }
  if (links.size() > kMaxLinksShown)
    finding.details.push_back(fmt::format("it is so on {} in all", count_of(links.size(), "link")));
  finding.hosts = hosts_of(links);
}

bool is_network_followed(const Root& root) {
  return std::ranges::none_of(root.callers,
                              [](const Participant& participant) { return participant.process->connections.empty(); });
}

void explain_silence(Finding& finding, const Root& root, bool has_stalled_link) {
  const Participant& first = root.callers.front();
  finding.summary =
      fmt::format("{} entered {} with equal arguments, and it has not finished in {:.0f} s",
                  first.is_in_a_transfer() ? name_ranks({first.rank()}) + " and its peer" : "every rank",
                  name_call_and_group(first), std::ranges::min(root.callers, {}, &Participant::waited).waited());
  if (has_stalled_link) return;
  if (!may_be_stuck_in_a_graph(root)) {
    finding.details.emplace_back(
        "a link or a GPU has failed, NCCL's settings differ between ranks, or a stuck kernel leaves NCCL's no room");
  }
  if (is_network_followed(root))
    finding.details.emplace_back(
        "the network between hosts holds nothing up: all that both ends were ready for has arrived");
}

std::string advise_on_transport(const Finding& finding, const Root& root) {
  if (std::ranges::any_of(root.callers, has_invalid_usage))
    return "give all ranks the same sizes, NCCL version and settings, such as NCCL_PROTO; NCCL_DEBUG=WARN says more";
  const bool points_at_nothing = root.kind == RootKind::no_progress && finding.hosts.empty();
  if (finding.code == Code::stall_unexplained) return "run without the graph and with --kernels to tell which";
  if (points_at_nothing && !root.callers.front().process->kernels_are_followed) {
    return fmt::format(
        "rule out a kernel with --kernels{}, then check the links and GPUs: NCCL_DEBUG=WARN, dmesg and nccl-tests",
        is_network_followed(root) ? "" : ", name the link with --nccl-profiler");
  }
  return fmt::format("check the links and GPUs {}: NCCL_DEBUG=WARN, dmesg, and nccl-tests on the same machines",
                     finding.hosts.empty() ? "of these ranks" : "of " + list_some(finding.hosts));
}

}  // namespace

Outcome transport_stall(const Root& root) {
  if (root.kind != RootKind::reported_error &&
      (root.kind != RootKind::no_progress || !have_all_arrived(root.callers.front())))
    return Declined{"NCCL reported no error, and not every member is known to be in the call"};
  if (root.callers.front().process->is_attached())
    return Declined{"it is not seen whether the GPUs have begun the call"};
  Finding finding = make_finding(Code::transport_stall, root, {});
  const std::vector<StalledLink> links = find_stalled_links(*root.job);
  if (root.kind == RootKind::reported_error) {
    explain_errors(finding, root);
  } else {
    explain_silence(finding, root, !links.empty());
  }
  if (!links.empty()) {
    name_links(finding, links);
  } else if (may_be_stuck_in_a_graph(root)) {
    finding.code = Code::stall_unexplained;
    finding.details.insert(
        finding.details.begin(),
        "a kernel in a CUDA graph may be stuck, or the transfer: a graph is followed only as a whole");
  }

  // A rank that reported an error may have ended because of it.
  Ranks gone;
  for (const Participant& participant : root.callers) {
    if (participant.process->life != Life::running && participant.member->error == 0) gone.insert(participant.rank());
  }
  const bool was_outlived = !gone.empty() && std::ranges::any_of(root.callers, [](const Participant& participant) {
    return participant.process->life == Life::running;
  });
  if (was_outlived) finding.hosts.clear();  // the others' errors are what its end looks like to them
  if (!gone.empty() && gone.size() < root.callers.size()) {
    finding.details.push_back(
        fmt::format("{} {} not running, which may be the cause", name_ranks(gone), agree(gone, "is", "are")));
  }
  // NCCL also reports errors of its own when a kernel has a bug, or /dev/shm is full.
  finding.is_fault_of_hosts = !links.empty() && gone.empty();
  finding.help = advise_on_transport(finding, root);
  return finding;
}

Explanation explanation_of_transport_stall() {
  return {Code::transport_stall,
          "Ranks",
          "Every rank has entered the same call, and it does not end",
          "The calls agree and nobody is missing, or NCCL has reported an error. The usual cause is a link, a "
          "switch, a NIC or a GPU. It can also be NCCL settings that differ between ranks, or a stuck kernel that "
          "leaves no room for NCCL's. No rank is blamed. A host is listed if it reported an error of its own, or if "
          "it is at one end of a stalled link.",
          "python",
          "dist.all_reduce(x)  # correct on every rank, while a link between two hosts is down",
          {"Run with --nccl-profiler to name the link, and with NCCL_DEBUG=WARN. Read dmesg on those hosts.",
           "Compare the ranks' NCCL versions and settings, and run with --kernels to find a stuck kernel.",
           "Run nccl-tests on the same machines, and halve the set until the bad one is left."}};
}

}  // namespace whyhang
