#include "analyzer/ddp/step_faults.h"

#include <algorithm>

#include "analyzer/flow/site_order.h"

namespace whyhang {
namespace {

std::uint32_t steps_before(const Participant& participant, const Replica& replica) {
  const auto later = participant.call == nullptr
                         ? replica.forwards.end()
                         : std::ranges::upper_bound(replica.forwards, participant.call->order, {}, &Forward::order);
  return later == replica.forwards.end() ? replica.steps : later->step;
}

// The latest forward counts too once the rank has moved on from it, though no later one has replaced it.
Occurrences skipped_backwards(const Stepping& rank) {
  Occurrences skipped = rank.replica->without_backward;
  const Round& round = rank.replica->round;
  const bool is_open =
      round.state == trace::RoundState::awaiting_backward || round.state == trace::RoundState::backward_raised;
  const Call* call = rank.participant->call;
  const bool has_moved_on = call == nullptr || (call->order > round.order && call->purpose != trace::Purpose::bucket);
  if (is_open && has_moved_on && round.step < rank.steps && skipped.count++ == 0)
    skipped = {1, round.step, round.forward_site};
  return skipped;
}

Occurrences occurrences_of(StepFaultKind kind, const Stepping& rank) {
  const Occurrences all = kind == StepFaultKind::backward_skipped ? skipped_backwards(rank)
                          : kind == StepFaultKind::no_sync        ? rank.replica->no_sync
                                                                  : rank.replica->bypassed;
  return all.first_step <= rank.steps ? all : Occurrences{};  // over NCCL the host may have run on past the root
}

// The reduction says most. Failing that, a rank may be held up in what DDP broadcasts before a forward.
const Call* find_call_of_a_step(const Root& root) {
  const Call* found = nullptr;
  for (const Participant& participant : root.callers) {
    if (participant.call == nullptr || participant.call->replica == nullptr) continue;
    if (participant.call->purpose == trace::Purpose::bucket) return participant.call;
    if (found == nullptr) found = participant.call;
  }
  return found;
}

Blame blame_for(const std::vector<Stepping>& ranks, const Participants& everyone) {
  Blame blame;
  for (const Stepping& rank : ranks) blame.culprits.push_back(*rank.participant);
  const Ranks blamed = ranks_of(blame.culprits);
  std::ranges::copy_if(everyone, std::back_inserter(blame.others),
                       [&](const Participant& participant) { return !blamed.contains(participant.rank()); });
  return blame;
}

// Those elsewhere have taken as many steps, and left more of them unreduced.
bool accounts_for_it(StepFault& fault, StepFaultKind kind) {
  for (auto* side : {&fault.stepping, &fault.elsewhere}) {
    for (Stepping& rank : *side) rank.unreduced = occurrences_of(kind, rank);
  }
  const auto count = [](const Stepping& rank) { return rank.unreduced.count; };
  const Stepping& usual = *std::ranges::max_element(fault.stepping, {}, count);
  fault.kind = kind;
  return std::ranges::all_of(fault.elsewhere, [&](const Stepping& rank) {
    return count(rank) > count(usual) && (kind == StepFaultKind::bypassed || rank.steps + 1 >= usual.steps);
  });
}

const Site* last_forward_of(const Stepping& rank) {
  const auto forward = std::ranges::find(rank.replica->forwards, rank.steps - 1, &Forward::step);
  return forward == rank.replica->forwards.end() ? nullptr : forward->site;
}

// The steps between the last three calls from the participant's line, of which its own is the latest, grew fewer.
bool comes_early(const Stepping& rank) {
  std::vector<std::uint32_t> steps{0};
  for (const Call& call : rank.participant->process->calls) {
    if (call.site == rank.participant->site() && call.order <= rank.participant->call->order)
      steps.push_back(steps_before({.call = &call}, *rank.replica));
  }
  const auto repeats = std::ranges::unique(steps);
  steps.erase(repeats.begin(), repeats.end());
  const std::size_t last = steps.size() - 1;
  return last >= 2 && steps[last] - steps[last - 1] < steps[last - 1] - steps[last - 2];
}

// A rank with fewer steps may also just be making a call of its own between two of them. Past all the loops it is not,
// nor at a call that every rank makes after the loop. None where both fit.
std::optional<bool> has_run_out(const Stepping& rank, const Site* loop, SiteOrder& order) {
  if (rank.participant->call == nullptr) return true;
  const Site* call = rank.participant->site();
  const std::optional<bool> has_left = order.has_left_loop_of(loop, call);
  if (has_left != true) return has_left;
  const bool is_sure = order.has_left_loop_of(loop, call, Loops::all) == true ||
                       order.find_conditions(call, loop).empty() || comes_early(rank);
  return is_sure ? has_left : std::nullopt;
}

// Forwards that have no backward because they are an evaluation, which the rank has come to early.
std::optional<bool> is_evaluating_early(const Stepping& rank, const Stepping& usual, SiteOrder& order) {
  const Site* unreduced = usual.unreduced.count == 0 ? rank.unreduced.first_site : last_forward_of(rank);
  const Site* training = last_forward_of(usual);
  return training == nullptr || unreduced == nullptr ? false : order.has_left_loop_of(training, unreduced);
}

// Whether it has reduced after every so many steps, and never at another time.
bool reduces_regularly(const Stepping& rank) {
  std::vector<std::uint32_t> gaps{0};
  for (const Forward& forward : rank.replica->forwards) {
    if (forward.step >= rank.steps) break;
    ++gaps.back();
    if (!forward.no_sync) gaps.push_back(0);
  }
  if (!rank.replica->forwards.empty() && rank.replica->forwards.front().step > 0) gaps.erase(gaps.begin());
  return gaps.size() > 2 && gaps.back() < gaps.front() &&
         std::ranges::count(gaps, gaps.front()) == std::ssize(gaps) - 1;
}

// Where all use no_sync it is no anomaly, and the rank that is out of step may be one that reduces too often.
Blame blame_for_no_sync(const StepFault& fault, const Participants& everyone, std::size_t unheard) {
  if (fault.stepping.front().unreduced.count == 0) return blame_for(fault.elsewhere, everyone);
  const auto sides = {std::pair(&fault.elsewhere, &fault.stepping), std::pair(&fault.stepping, &fault.elsewhere)};
  for (const auto& [odd, usual] : sides) {
    if (usual->size() > odd->size() + unheard) return blame_for(*odd, everyone);
  }
  for (const auto& [odd, usual] : sides) {
    if (std::ranges::all_of(*usual, reduces_regularly) && std::ranges::none_of(*odd, reduces_regularly))
      return blame_for(*odd, everyone);
  }
  return {.culprits = everyone, .reason = kReasonForATie, .is_tie = true};
}

// A call that the program makes in every step, such as the reduction of its loss.
bool is_made_in_each_step(const Stepping& rank, SiteOrder& order) {
  const Call* call = rank.participant->call;
  return call != nullptr && call->purpose == trace::Purpose::unknown &&
         std::ranges::count(rank.participant->process->calls, call->site, &Call::site) >=
             std::max<std::int64_t>(std::min<std::int64_t>(rank.steps, std::ssize(rank.replica->forwards)), 2) &&
         order.has_left_loop_of(last_forward_of(rank), call->site) != true;
}

bool is_inside_a_step(const Stepping& rank) {
  const Call* call = rank.participant->call;
  return call != nullptr && (call->purpose != trace::Purpose::unknown || call->in_backward || call->module != nullptr);
}

// Under another wrapper than DDP. Over NCCL the host may have run on, so what came after the call is taken off.
Occurrences occurrences_before_call(StepFaultKind kind, const Stepping& rank, SiteOrder& order) {
  const Call* call = rank.participant->call;
  const std::uint64_t end = call != nullptr ? call->order : ~std::uint64_t{0};
  const std::vector<Forward>& forwards = rank.replica->forwards;
  Occurrences found = kind == StepFaultKind::no_sync ? rank.replica->no_sync : rank.replica->without_backward;
  for (std::size_t index = 0; index < forwards.size(); ++index) {
    const Forward& forward = forwards[index];
    if (kind == StepFaultKind::no_sync) {
      if (forward.no_sync && forward.backward_order > end && found.count > 0) --found.count;
      continue;
    }
    if (forward.backward_order != 0) continue;
    const Forward* next = index + 1 < forwards.size() ? &forwards[index + 1] : nullptr;
    // A forward from another line may be for the same backward.
    const bool is_skipped =
        forward.order < end && (next != nullptr && next->order < end
                                    ? next->site == forward.site || index + 2 < forwards.size()
                                    : call == nullptr || order.has_left_loop_of(forward.site, call->site) == true);
    if (next != nullptr && !is_skipped && found.count > 0) --found.count;
    if (next == nullptr && is_skipped && found.count++ == 0) found = {1, forward.step, forward.site};
  }
  return found;
}

template <typename IsElsewhere>
StepFault split_into_fault(StepFaultKind kind, const std::vector<Stepping>& ranks, const IsElsewhere& is_elsewhere) {
  StepFault fault{kind};
  for (const Stepping& rank : ranks) (is_elsewhere(rank) ? fault.elsewhere : fault.stepping).push_back(rank);
  std::ranges::stable_sort(fault.stepping, std::greater{}, &Stepping::steps);
  return fault;
}

// These wrappers tell of each backward, so the counts can be compared whichever calls the ranks are in.
std::optional<StepFault> compare_steps(std::vector<Stepping> ranks, const Root& root, SiteOrder& order) {
  Participants everyone;
  for (const Stepping& rank : ranks) everyone.push_back(*rank.participant);
  const auto count = [](const Stepping& rank) { return rank.unreduced.count; };
  for (const StepFaultKind kind : {StepFaultKind::backward_skipped, StepFaultKind::no_sync}) {
    for (Stepping& rank : ranks) rank.unreduced = occurrences_before_call(kind, rank, order);
    const std::uint32_t fewest = count(std::ranges::min(ranks, {}, count));
    StepFault fault = split_into_fault(kind, ranks, [&](const Stepping& rank) { return count(rank) > fewest; });
    const Stepping& usual = fault.stepping.front();
    // Those with fewer must have had their chance to do the same.
    const Call* call = usual.participant->call;
    const bool reduces = call != nullptr && (call->in_backward || call->purpose > trace::Purpose::unshard);
    const auto keeps_up = [&](const Stepping& rank) { return rank.steps >= usual.steps; };
    if (fault.elsewhere.empty() || !reduces || !std::ranges::all_of(fault.elsewhere, keeps_up)) continue;
    fault.blame =
        kind == StepFaultKind::no_sync ? blame_for_no_sync(fault, everyone, 0) : blame_for(fault.elsewhere, everyone);
    return fault;
  }
  const std::uint32_t most = std::ranges::max(ranks, {}, &Stepping::steps).steps;
  const auto has_ended = [&](const Stepping& rank) {
    const Site* forward = last_forward_of(rank);
    return rank.steps < most && !is_inside_a_step(rank) &&
           (has_run_out(rank, forward, order) == true ||
            (std::ranges::count(rank.replica->forwards, forward, &Forward::site) > 1 &&
             order.has_left_library_loop_of(forward, rank.participant->site())));
  };
  StepFault fault = split_into_fault(StepFaultKind::uneven, ranks, has_ended);
  // A forward from another line, such as an evaluation on one rank, is no step more.
  const Stepping& usual = fault.stepping.front();
  if (fault.elsewhere.empty() || !is_inside_a_step(usual) ||
      last_forward_of(usual) != last_forward_of(fault.elsewhere.front()))
    return std::nullopt;
  // The ranks that are still stepping may be in different groups and calls, and yet they are one side.
  const bool is_clear = root.kind == RootKind::cycle && fault.stepping.size() != fault.elsewhere.size();
  fault.blame =
      is_clear ? blame_for(fault.stepping.size() < fault.elsewhere.size() ? fault.stepping : fault.elsewhere, everyone)
               : pick_odd_ranks(split_by_call(everyone, root.kind), 0);
  return fault;
}

// In a pipeline a forward is a microbatch, whose backward comes much later.
std::optional<StepFault> find_fault_under_other_wrapper(const Root& root, SiteOrder& order) {
  const Process& first = *root.callers.front().process;
  if (first.training.source == trace::StepSource::pipeline) return std::nullopt;
  for (const Replica& model : first.other_wrappers) {
    std::vector<Stepping> ranks;
    for (const Participants* participants : {&root.callers, &root.absent}) {
      for (const Participant& participant : *participants) {
        const std::list<Replica>& own = participant.process->other_wrappers;
        const auto replica = std::ranges::find(own, model.identity, &Replica::identity);
        if (replica != own.end() && (participant.call != nullptr || root.is_absence_for_good()))
          ranks.push_back({&participant, &*replica, steps_before(participant, *replica), {}});
      }
    }
    if (auto fault = ranks.size() > 1 ? compare_steps(std::move(ranks), root, order) : std::nullopt) return fault;
  }
  return std::nullopt;
}

}  // namespace

std::optional<StepFault> find_step_fault(const Root& root) {
  const bool has_left = root.is_absence_for_good();
  if (!has_left && root.kind != RootKind::mismatch && root.kind != RootKind::cycle) return std::nullopt;
  SiteOrder order;
  if (auto fault = find_fault_under_other_wrapper(root, order)) return fault;
  if (root.callers.front().process->replicas.empty()) return std::nullopt;
  const Call* step_call = find_call_of_a_step(root);
  const Replica& model = step_call != nullptr ? *step_call->replica : root.callers.front().process->replicas.back();

  StepFault fault;
  Participants everyone;
  for (const Participants* participants : {&root.callers, &root.absent}) {
    for (const Participant& participant : *participants) {
      const auto replica = std::ranges::find(participant.process->replicas, model.identity, &Replica::identity);
      if ((participant.call == nullptr && !has_left) || replica == participant.process->replicas.end()) continue;
      const Stepping rank{&participant, &*replica, steps_before(participant, *replica), {}};
      const bool is_stepping = step_call == nullptr
                                   ? is_made_in_each_step(rank, order)
                                   : participant.call != nullptr && participant.call->replica == &*replica &&
                                         participant.call->purpose == step_call->purpose;
      (is_stepping ? fault.stepping : fault.elsewhere).push_back(rank);
      everyone.push_back(participant);
    }
  }
  if (fault.elsewhere.empty() || fault.stepping.empty()) return std::nullopt;
  if (has_left) add_ranks_with_the_same_calls(everyone);
  const std::size_t unheard = std::max<std::size_t>(model.replicas, everyone.size()) - everyone.size();
  const Stepping& usual = fault.stepping.front();

  bool evaluates_early = false;
  for (const StepFaultKind kind : {StepFaultKind::backward_skipped, StepFaultKind::bypassed, StepFaultKind::no_sync}) {
    if (step_call == nullptr || !accounts_for_it(fault, kind)) continue;
    evaluates_early = kind == StepFaultKind::backward_skipped;
    for (const Stepping& rank : fault.elsewhere) {
      const std::optional<bool> does = evaluates_early ? is_evaluating_early(rank, usual, order) : false;
      evaluates_early = does != false;
      fault.is_certain = fault.is_certain && does.has_value();
    }
    if (evaluates_early) break;
    fault.is_certain = true;
    fault.blame = kind == StepFaultKind::no_sync ? blame_for_no_sync(fault, everyone, unheard)
                                                 : blame_for(fault.elsewhere, everyone);
    return fault;
  }
  for (Stepping& rank : fault.elsewhere) {
    if (evaluates_early) rank.steps -= std::min(rank.steps, rank.unreduced.count - usual.unreduced.count);
    const bool is_behind = rank.steps < usual.steps + (step_call == nullptr ? 1 : 0);
    const Site* loop = last_forward_of(evaluates_early || last_forward_of(rank) == nullptr ? usual : rank);
    const std::optional<bool> ran_out = is_behind ? has_run_out(rank, loop, order) : false;
    if (ran_out == false) return std::nullopt;
    fault.is_certain = fault.is_certain && ran_out.has_value();
  }
  fault.kind = StepFaultKind::uneven;
  fault.blame = pick_odd_ranks(split_by_call(everyone, root.kind), unheard);
  return fault;
}

}  // namespace whyhang
