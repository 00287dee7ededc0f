#include "analyzer/match/step_faults.h"

#include <algorithm>

#include "analyzer/ingest/source_blocks.h"

namespace whyhang {
namespace {

std::uint32_t steps_before(const Party& party, const Replica& replica) {
  const auto later = party.call == nullptr
                         ? replica.forwards.end()
                         : std::ranges::upper_bound(replica.forwards, party.call->order, {}, &Forward::order);
  return later == replica.forwards.end() ? replica.steps : later->step;
}

// The latest forward counts too once the rank has moved on from it, though no later one has replaced it.
Occurrences skipped_backwards(const Stepping& rank) {
  Occurrences skipped = rank.replica->without_backward;
  const Round& round = rank.replica->round;
  const bool is_open =
      round.state == trace::RoundState::awaiting_backward || round.state == trace::RoundState::backward_raised;
  const Call* call = rank.party->call;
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
  for (const Party& party : root.callers) {
    if (party.call == nullptr || party.call->replica == nullptr) continue;
    if (party.call->purpose == trace::Purpose::bucket) return party.call;
    if (found == nullptr) found = party.call;
  }
  return found;
}

Blame blame_for(const std::vector<Stepping>& ranks, const Parties& everyone) {
  Blame blame;
  for (const Stepping& rank : ranks) blame.culprits.push_back(*rank.party);
  const Ranks blamed = ranks_of(blame.culprits);
  std::ranges::copy_if(everyone, std::back_inserter(blame.others),
                       [&](const Party& party) { return !blamed.contains(party.rank()); });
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

// A rank with fewer steps may also just be making a call of its own between two of them.
bool has_run_out(const Stepping& rank, const Job& job) {
  if (rank.party->call == nullptr) return true;
  const auto forward = std::ranges::find(rank.replica->forwards, rank.steps - 1, &Forward::step);
  return forward != rank.replica->forwards.end() && has_left_loop_of(forward->site, rank.party->site(), job) &&
         !find_rank_condition(rank.party->site(), forward->site, job);
}

}  // namespace

std::optional<StepFault> find_step_fault(const Root& root) {
  const bool has_left = root.kind == RootKind::absence && std::ranges::all_of(root.absent, has_left_the_group);
  const Call* step_call =
      has_left || root.kind == RootKind::mismatch || root.kind == RootKind::cycle ? find_call_of_a_step(root) : nullptr;
  if (step_call == nullptr) return std::nullopt;

  StepFault fault;
  Parties everyone;
  for (const Parties* parties : {&root.callers, &root.absent}) {
    for (const Party& party : *parties) {
      const auto replica = std::ranges::find(party.process->replicas, step_call->replica->identity, &Replica::identity);
      if ((party.call == nullptr && !has_left) || replica == party.process->replicas.end()) continue;
      const bool is_stepping =
          party.call != nullptr && party.call->replica == &*replica && party.call->purpose == step_call->purpose;
      (is_stepping ? fault.stepping : fault.elsewhere)
          .push_back({&party, &*replica, steps_before(party, *replica), {}});
      everyone.push_back(party);
    }
  }
  if (fault.elsewhere.empty() || fault.stepping.empty()) return std::nullopt;
  const std::size_t unheard = std::max<std::size_t>(step_call->replica->replicas, everyone.size()) - everyone.size();

  for (const StepFaultKind kind : {StepFaultKind::backward_skipped, StepFaultKind::bypassed, StepFaultKind::no_sync}) {
    if (!accounts_for_it(fault, kind)) continue;
    // Where all use no_sync it is no anomaly, and the rank that is out of step may be one that reduces too often.
    const bool reduces_too_often = kind == StepFaultKind::no_sync && fault.stepping.front().unreduced.count > 0 &&
                                   fault.elsewhere.size() > fault.stepping.size() + unheard;
    fault.blame = blame_for(reduces_too_often ? fault.stepping : fault.elsewhere, everyone);
    return fault;
  }
  const std::uint32_t steps = fault.stepping.front().steps;
  const auto is_short = [&](const Stepping& rank) { return rank.steps < steps && has_run_out(rank, *root.job); };
  if (!std::ranges::all_of(fault.elsewhere, is_short)) return std::nullopt;
  fault.kind = StepFaultKind::uneven;
  fault.blame = pick_odd_ranks(split_into_camps(everyone, root.kind), unheard);
  return fault;
}

}  // namespace whyhang
