#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/match/group_conflicts.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

constexpr std::string_view kCallNewGroupEverywhere =
    "call every new_group on every rank, members or not, with the same ranks and in the same order";

bool is_creating(const Participant& participant) {
  return participant.wait != nullptr && participant.wait->kind == trace::WaitKind::creation;
}

Ranks ranks_that_defined(const GroupDefinition& definition) {
  Ranks ranks;
  for (const Process* process : definition.by) ranks.insert(process->rank);
  return ranks;
}

// Outside a dispute the namesakes may be groups of other ranks, and their sizes say nothing.
Finding explain_namesakes(const Root& root, std::vector<GroupDefinition> definitions, bool is_dispute) {
  std::ranges::stable_sort(definitions, std::greater{},
                           [](const GroupDefinition& definition) { return definition.by.size(); });
  Ranks blamed;
  const GroupDefinition* skipped = nullptr;
  for (const GroupDefinition& own : definitions) {
    const auto other =
        std::ranges::find_if(definitions, [&](const GroupDefinition& one) { return has_skipped(own, one); });
    if (other == definitions.end()) continue;
    blamed.merge(ranks_that_defined(own));
    skipped = &*other;
  }
  const bool has_majority = is_dispute && 2 * std::ssize(definitions.front().by) > root.job->world_size;
  for (const GroupDefinition& definition : std::span(definitions).subspan(has_majority ? 1 : 0)) {
    if (skipped == nullptr) blamed.merge(ranks_that_defined(definition));
  }

  Blame blame{.is_tie = skipped == nullptr && !has_majority};
  for (const Process& process : root.job->processes) {
    const auto waiter = std::ranges::find(root.callers, &process, &Participant::process);
    if (blamed.contains(process.rank))
      blame.culprits.push_back(waiter != root.callers.end() ? *waiter : Participant{&process});
  }
  Finding finding = make_finding(Code::init_incomplete, root, blame);
  finding.summary = skipped != nullptr ? fmt::format("{} skipped a new_group call that {} made", name_ranks(blamed),
                                                     name_ranks(ranks_that_defined(*skipped)))
                    : has_majority
                        ? fmt::format("{} called new_group with other ranks than the rest did", name_ranks(blamed))
                        : fmt::format("{} disagree on the groups that they make with new_group", name_ranks(blamed));
  for (const GroupDefinition& definition : std::span(definitions).first(std::min<std::size_t>(definitions.size(), 3))) {
    const std::vector<GlobalRank>& members = definition.group->ranks();
    finding.details.push_back(fmt::format("to {}, group \"{}\" is {}", name_ranks(ranks_that_defined(definition)),
                                          definition.group->name, name_ranks({members.begin(), members.end()})));
  }
  finding.details.emplace_back("PyTorch names groups by counting those calls, so these ranks never meet");
  for (const Process* process :
       skipped == nullptr || skipped->group->site == nullptr ? std::vector<const Process*>{} : skipped->by)
    add_location(finding, Role::origin, skipped->group->site, *process, process->rank, "the call that was skipped");
  finding.help = kCallNewGroupEverywhere;
  return finding;
}

Participants find_unjoined(const Root& root, const Participant& waiter) {
  Participants unjoined;
  if (waiter.member == nullptr) return unjoined;
  for (const Member* member : waiter.member->communicator->members) {
    if (member->issued() > 0) continue;
    // Over NCCL the call that holds it up is on the device, behind its host.
    const auto caller = root.kind == RootKind::cycle ? std::ranges::find(root.callers, member->rank, &Participant::rank)
                                                     : root.callers.end();
    if (caller != root.callers.end() && caller->is_on_device()) {
      unjoined.push_back(*caller);
      continue;
    }
    const auto waiting =
        std::ranges::find_if(member->process->threads, [](const Thread& thread) { return thread.wait.has_value(); });
    unjoined.push_back({member->process, member});
    if (waiting == member->process->threads.end() || waiting->wait->member == nullptr) continue;
    const Wait& wait = *waiting->wait;
    unjoined.back() = {member->process, wait.member,
                       (wait.channel != nullptr ? wait.channel->history : wait.member->collectives).at(wait.index),
                       &wait};
  }
  return unjoined;
}

std::vector<const Site*> sites_of_splits(const Process& process, const Creation& awaited) {
  std::vector<const Site*> sites;
  for (const Creation& creation : process.creations) {
    if (creation.kind == awaited.kind && creation.key == awaited.key && creation.progress != trace::Progress::rejected)
      sites.push_back(creation.site);
  }
  return sites;
}

// Splits pair in their order, whichever call they are for, so the ranks that made more wait in their last. Null unless
// the other's splits are the waiter's with one earlier run left out.
const Site* find_unpaired_split(const Participant& waiter, const Process& other) {
  const Creation& awaited = *waiter.wait->creation;
  if (awaited.parent == nullptr) return nullptr;
  const std::vector<const Site*> more = sites_of_splits(*waiter.process, awaited);
  const std::vector<const Site*> fewer = sites_of_splits(other, awaited);
  if (more.size() <= fewer.size()) return nullptr;
  const auto [own, others] = std::ranges::mismatch(more, fewer);
  return others != fewer.end() && std::equal(others, fewer.end(), more.end() - (fewer.end() - others)) ? *own : nullptr;
}

// Those who wait may be the odd ones: a call of new_group under `if rank == 0`.
Finding explain_unjoined(const Root& root, const Participant& waiter, const Participants& unjoined) {
  Participants waiters;
  std::ranges::copy_if(root.callers, std::back_inserter(waiters), [&](const Participant& participant) {
    return participant.member != nullptr && participant.member->communicator == waiter.member->communicator;
  });
  const ProcessGroup* group = waiter.wait->creation->group;
  const bool is_new_group =
      waiter.wait->creation->function == "new_group" ||
      (waiter.wait->creation->kind == trace::CreationKind::group && group != nullptr && !group->has_whole_world);
  const bool have_gone_on = root.kind == RootKind::cycle || std::ranges::all_of(root.absent, has_left_the_group);
  const bool blames_waiters = have_gone_on &&
                              (group == nullptr || !group->has_whole_world || root.kind == RootKind::cycle) &&
                              waiters.size() < unjoined.size();
  const Blame blame{blames_waiters ? waiters : unjoined, blames_waiters ? unjoined : waiters};
  Finding finding = make_finding(Code::init_incomplete, root, blame);
  const Ranks absent = ranks_of(unjoined);
  const Process& process = *unjoined.front().process;
  finding.summary =
      blames_waiters ? fmt::format("only {} called {}", name_ranks(finding.culprit_ranks), name_call_and_group(waiter))
                     : fmt::format("{} {} {}", name_ranks(absent),
                                   process.ended_well() ? "ended without reaching"
                                                        : agree(absent, "has not reached", "have not reached"),
                                   name_call_and_group(waiter));
  finding.details.push_back(describe_waiters(waiters));
  if (root.kind == RootKind::cycle) finding.details = describe_cycle(root.callers);
  if (const Site* unpaired = find_unpaired_split(waiter, process)) {
    finding.summary = blames_waiters ? fmt::format("only {} called {} at {}", name_ranks(finding.culprit_ranks),
                                                   name_call(waiter), name_site(*unpaired))
                                     : fmt::format("{} skipped {} at {}", name_ranks(absent), name_call(waiter),
                                                   name_site(*unpaired));
    for (const Participant& participant : waiters)
      add_location(finding, Role::origin, unpaired, *participant.process, participant.rank(),
                   "the call that was skipped");
  } else if (have_gone_on) {
    add_conditions(finding, blame);
  }
  finding.help =
      is_new_group ? kCallNewGroupEverywhere
                   : "every member must make this call: look for a branch or an early exit that differs between ranks";
  if (const Stack* stack = have_gone_on ? nullptr : stack_of(unjoined.front())) {
    finding.details.push_back(fmt::format("{} is {}", name_ranks({process.rank}), describe_activity(*stack)));
    add_stacks(finding, unjoined, *root.job);
    finding.help = explain_wait(finding, unjoined.front(), *stack, *root.job) + "; if it is only slow, raise --timeout";
  }
  return finding;
}

Finding explain_crosswise(const Root& root) {
  Finding finding = make_finding(Code::init_incomplete, root, {.culprits = root.callers, .is_tie = true});
  finding.summary =
      fmt::format("{} join groups in different orders, so each waits for a group that another has yet to join",
                  name_ranks(finding.culprit_ranks));
  finding.details.emplace_back(
      "the program builds these groups from its own stores, so their missing members are inferred from their places");
  finding.help = "join these groups in one order on every rank, such as by their names";
  return finding;
}

// Some of these wait for the GPU first.
Finding explain_full_host_barrier(const Root& root, const Participant& waiter) {
  Finding finding = make_finding(Code::stall_unexplained, root, {});
  finding.summary = fmt::format("every member has called {}, and it has not returned in {:.0f} s",
                                name_call_and_group(waiter), waiter.waited());
  finding.details.emplace_back(
      "NCCL may be waiting for earlier work on a GPU, or the members no longer reach each other");
  finding.help = "call torch.cuda.synchronize() before it to tell which; NCCL_DEBUG=INFO shows how far it gets";
  return finding;
}

// One rank without a trace is the only one that the others can be waiting for. Of several, any may be.
Finding explain_untraced(const Root& root, const Participant& waiter) {
  Finding finding = make_finding(Code::init_incomplete, root, {});
  const Creation* creation = waiter.wait->creation;
  Ranks untraced;
  if (waiter.member != nullptr && creation->parent == nullptr && !creation->is_built_by_hand()) {
    const std::vector<GlobalRank> listed =
        creation->group == nullptr ? std::vector<GlobalRank>{} : creation->group->ranks();
    // Ranks that disagree on the group may give a size that its list does not have.
    const std::ptrdiff_t size =
        listed.empty() ? creation->size : std::min<std::ptrdiff_t>(creation->size, std::ssize(listed));
    for (std::int32_t place = 0; place < size; ++place) {
      if (waiter.member->communicator->member_at(MemberRank{place}) == nullptr)
        untraced.insert(listed.empty() ? GlobalRank{place} : listed[place]);
    }
  }
  const bool knows_members = untraced.erase(kUnknownRank) == 0 && waiter.member != nullptr &&
                             (!creation->is_built_by_hand() || waiter.member->communicator->has_all_members());
  if (!knows_members) untraced.clear();
  finding.summary = describe_waiters(root.callers);
  if (!untraced.empty()) {
    finding.summary += fmt::format(", and there is no trace of {}", name_ranks(untraced));
    finding.details.emplace_back(
        "a rank leaves none if it never starts, stops before it imports torch or was forked after, or writes "
        "elsewhere");
    finding.help =
        "check that as many processes start as the world size says, and read the output of those that are missing";
    if (untraced.size() == 1) finding.culprit_ranks = untraced;
  } else {
    finding.details.emplace_back(knows_members ? "every member has called it, so they do not reach each other"
                                               : "the traces do not show who else must join");
    finding.help =
        "check that all members start and agree on MASTER_ADDR, MASTER_PORT and the size, then the firewall and "
        "GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME";
  }
  return finding;
}

Outcome explain_dispute(const Root& root, const ProcessGroup& awaited) {
  auto dispute = find_dispute(awaited, *root.job);
  if (dispute.empty()) return Declined{"the ranks define the group alike"};
  return explain_namesakes(root, std::move(dispute), true);
}

// Gloo may let a rank through new_group without its peers. It then waits in its first call on that group.
Outcome explain_call_in_disputed_group(const Root& root) {
  if (root.kind != RootKind::no_progress) return Declined{"nobody is creating a group"};
  const Member* member = root.callers.front().member;
  if (member == nullptr || member->group == nullptr || member->communicator->has_all_members())
    return Declined{"nobody is creating a group or using an incomplete one"};
  return explain_dispute(root, *member->group);
}

}  // namespace

Outcome init_incomplete(const Root& root) {
  if (root.kind == RootKind::death) return Declined{"a rank has died"};
  const auto waiter = std::ranges::find_if(root.callers, is_creating);
  if (waiter == root.callers.end()) return explain_call_in_disputed_group(root);
  const ProcessGroup* group = waiter->wait->creation == nullptr ? nullptr : waiter->wait->creation->group;
  if (group != nullptr && root.kind == RootKind::group_conflict) return explain_dispute(root, *group);
  const auto builds_by_hand = [](const Participant& participant) {
    return is_creating(participant) && participant.wait->creation != nullptr &&
           participant.wait->creation->is_built_by_hand();
  };
  if (root.kind == RootKind::cycle && std::ranges::all_of(root.callers, builds_by_hand)) return explain_crosswise(root);
  const Participants unjoined = find_unjoined(root, *waiter);
  if (!unjoined.empty()) return explain_unjoined(root, *waiter, unjoined);
  if (waiter->member != nullptr && waiter->wait->creation->kind == trace::CreationKind::host_barrier &&
      waiter->member->communicator->has_all_members())
    return explain_full_host_barrier(root, *waiter);
  if (group != nullptr) {
    if (auto definitions = find_namesakes(*group, *root.job); definitions.size() > 1)
      return explain_namesakes(root, std::move(definitions), false);
  }
  return explain_untraced(root, *waiter);
}

Explanation explanation_of_init_incomplete() {
  return {Code::init_incomplete,
          "Collectives",
          "A process group or communicator never finished forming",
          "Creating a group needs all its members. One never started, has not got to the call, skipped it, or "
          "defined the group differently. torch.distributed names groups by counting calls of new_group, so a rank "
          "that skips one is out of step for all later ones. NCCL also needs every member to register a window, and "
          "to suspend or resume a communicator.",
          "python",
          "if rank in (0, 1):  # rank 2 must call it too\n"
          "    pair = dist.new_group([0, 1])\n"
          "everyone = dist.new_group([0, 1, 2])",
          {"Call new_group on every rank, members or not, in the same order and with the same ranks.",
           "Check that as many processes start as the world size says.",
           "Check MASTER_ADDR, MASTER_PORT, the firewall, and GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME."}};
}

}  // namespace whyhang
