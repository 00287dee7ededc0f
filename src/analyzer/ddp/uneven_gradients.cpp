#include "analyzer/ddp/uneven_gradients.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "analyzer/match/deaths.h"

namespace whyhang {
namespace {

using Indices = std::set<std::uint32_t>;

struct RankGradients {
  const Participant* participant;
  const Replica* replica;
  Indices lacking;
};

std::uint32_t step_at(const Participant& participant, const Replica& replica) {
  if (participant.call == nullptr) return replica.round.step;
  const auto later = std::ranges::upper_bound(replica.forwards, participant.call->order, {}, &Forward::order);
  return later == replica.forwards.begin() ? replica.round.step : std::prev(later)->step;
}

template <typename Range>
bool were_all_used(const Replica& replica, Range& indices) {
  return std::ranges::all_of(
      indices, [&](std::uint32_t index) { return replica.parameters[index].use_in_forward == Use::used; });
}

// What all lack is legal.
std::optional<UnevenGradients> compare_gradients(const std::vector<RankGradients>& ranks) {
  std::map<std::uint32_t, std::size_t> counts;
  for (const RankGradients& rank : ranks) {
    if (rank.replica->parameters.size() != ranks.front().replica->parameters.size()) return std::nullopt;
    for (const std::uint32_t index : rank.lacking) ++counts[index];
  }
  const auto is_uneven = [&](std::uint32_t index) { return counts[index] < ranks.size(); };
  UnevenGradients found;
  for (const RankGradients& rank : ranks) {
    auto uneven = rank.lacking | std::views::filter(is_uneven);
    (uneven.empty() ? found.blame.others : found.blame.culprits).push_back(*rank.participant);
    if (uneven.empty()) continue;
    found.parameters.insert(uneven.begin(), uneven.end());
    if (found.replica != nullptr) continue;
    found.replica = rank.replica;
    found.step = step_at(*rank.participant, *rank.replica);
    found.were_computed_with = found.step == rank.replica->round.step && were_all_used(*rank.replica, uneven);
  }
  return found.replica == nullptr ? std::nullopt : std::optional(found);
}

std::optional<UnevenGradients> within_one_unit(const Root& root) {
  std::vector<RankGradients> ranks;
  for (const Participant& participant : root.callers) {
    const Call& call = *participant.call;
    if (call.unit == nullptr || call.missing == nullptr || call.module != root.callers.front().call->module)
      return std::nullopt;
    RankGradients& rank = ranks.emplace_back(RankGradients{&participant, call.unit->replica, {}});
    for (const std::uint32_t place : *call.missing) {
      if (place < call.unit->parameters->size()) rank.lacking.insert((*call.unit->parameters)[place]);
    }
  }
  return compare_gradients(ranks);
}

// FSDP2's calls for the step of this one: the units that its forward gathered, from the last to the first, and those
// that its backward has reduced.
struct StepCalls {
  std::vector<const Call*> gathers;
  std::set<const std::string_view*> reduced;
};

StepCalls calls_in_step_of(const Call& call) {
  const std::vector<Forward>& forwards = call.unit->replica->forwards;
  const auto next = std::ranges::upper_bound(forwards, call.order, {}, &Forward::order);
  StepCalls found;
  if (next == forwards.begin() || std::prev(next)->no_sync) return found;
  for (const Call& other : std::views::reverse(call.member->process->calls)) {
    if (other.order < std::prev(next)->order) break;
    if (other.unit == nullptr || (next != forwards.end() && other.order > next->order)) continue;
    if (other.purpose == trace::Purpose::reduce_shards) found.reduced.insert(other.module);
    if (other.purpose == trace::Purpose::unshard && !other.in_backward && other.order < call.order)
      found.gathers.push_back(&other);
  }
  return found;
}

// A backward goes through the units in the reverse of their forward order. So a rank that is at an earlier unit than
// its peer, and has no gradient for the peer's, has passed that by. A unit whose input needs no gradient is reduced
// last of all, so a peer's reduction proves nothing unless this rank's gradients are watched, or its host has run on.
Indices find_unit_passed_by(const Participant& participant, const Call& peers) {
  const Call& own = *participant.call;
  const Replica& replica = *own.unit->replica;
  const StepCalls calls = calls_in_step_of(own);
  const std::vector<const Call*>& gathers = calls.gathers;
  const bool is_over =
      step_at(participant, replica) != replica.round.step || replica.round.state == trace::RoundState::finished;
  const auto peers_unit = std::ranges::find(gathers, peers.module, &Call::module);
  if (peers_unit >= std::ranges::find(gathers, own.module, &Call::module)) return {};
  const auto is_without_gradient = [&](std::uint32_t index) {
    const Parameter& parameter = replica.parameters[index];
    return !parameter.ready && (peers.purpose == trace::Purpose::unshard || parameter.use_in_forward != Use::unknown);
  };
  const auto passed = std::find_if(gathers.begin(), peers_unit + 1, [&](const Call* gather) {
    return is_over ? !calls.reduced.contains(gather->module)
                   : std::ranges::all_of(*gather->unit->parameters, is_without_gradient);
  });
  if (passed == peers_unit + 1) return {};
  return {(*passed)->unit->parameters->begin(), (*passed)->unit->parameters->end()};
}

std::optional<UnevenGradients> of_a_whole_unit(const Root& root) {
  const auto is_in_backward = [&](const Participant& participant) {
    return participant.call->unit != nullptr && participant.call->in_backward &&
           participant.call->step == root.callers.front().call->step;
  };
  const std::vector<Side> sides = split_by_call(root.callers, root.kind);
  if (sides.size() != 2 || !std::ranges::all_of(root.callers, is_in_backward)) return std::nullopt;
  std::vector<RankGradients> ranks;
  for (std::size_t side = 0; side < 2; ++side) {
    const Indices lacking = find_unit_passed_by(sides[side].front(), *sides[1 - side].front().call);
    for (const Participant& participant : sides[side])
      ranks.push_back({&participant, participant.call->unit->replica, lacking});
  }
  std::optional<UnevenGradients> found = compare_gradients(ranks);
  if (found) found->were_computed_with = true;
  return found;
}

// Under ZeRO and python_reducer only the latest step is known. Until its backward has ended, only the parameters that
// its forward left out are sure.
std::optional<UnevenGradients> of_the_latest_step(const Root& root, const Replica& model) {
  std::vector<RankGradients> ranks;
  for (const Participant& participant : root.callers) {
    const std::list<Replica>& own = participant.process->other_wrappers;
    const auto replica = std::ranges::find(own, model.identity, &Replica::identity);
    if (replica == own.end() || replica->steps != model.steps || replica->round.state < trace::RoundState::in_backward)
      return std::nullopt;
    ranks.push_back({&participant, &*replica, {}});
  }
  for (RankGradients& rank : ranks) {
    for (std::uint32_t index = 0; index < rank.replica->parameters.size(); ++index) {
      const Parameter& parameter = rank.replica->parameters[index];
      const bool is_over = rank.replica->round.state == trace::RoundState::finished;
      const auto has_it = [&](const RankGradients& other) {
        return index < other.replica->parameters.size() && other.replica->parameters[index].hooked;
      };
      if (parameter.use_in_forward == Use::not_used ||
          (is_over && parameter.use_in_forward == Use::used && !parameter.hooked && std::ranges::any_of(ranks, has_it)))
        rank.lacking.insert(index);
    }
  }
  return compare_gradients(ranks);
}

// When it overlaps the reduction with the backward, Megatron-Core raises if a gradient that it used to get is missing.
std::optional<UnevenGradients> of_ranks_that_raised(const Root& root) {
  UnevenGradients found;
  for (const Participant& participant : root.absent) {
    for (const Replica& replica : participant.process->other_wrappers) {
      if (replica.wrapper != trace::Wrapper::megatron || replica.find_unused_parameters ||
          replica.round.state != trace::RoundState::finished || replica.forwards.empty() ||
          replica.forwards.back().no_sync || fatal_exception_of(*participant.process) == nullptr)
        continue;
      Indices lacking;
      for (std::uint32_t index = 0; index < replica.parameters.size(); ++index) {
        if (replica.parameters[index].ever_hooked && !replica.parameters[index].hooked) lacking.insert(index);
      }
      if (lacking.empty()) continue;
      found.blame.culprits.push_back(participant);
      if (found.replica == nullptr)
        found = {found.blame, &replica, lacking, replica.round.step, were_all_used(replica, lacking)};
    }
  }
  return found.blame.culprits.size() < root.absent.size() ? std::nullopt : std::optional(found);
}

}  // namespace

std::optional<UnevenGradients> find_uneven_gradients(const Root& whole) {
  const Root root = without_summaries(whole);
  if (root.kind == RootKind::death && !root.absent.empty()) return of_ranks_that_raised(root);
  if (root.kind != RootKind::mismatch || root.callers.empty()) return std::nullopt;
  if (auto found = within_one_unit(root)) return found;
  if (auto found = of_a_whole_unit(root)) return found;
  for (const Replica& model : root.callers.front().process->other_wrappers) {
    const auto reduces = [&](const Participant& participant) {
      return model.wrapper == trace::Wrapper::python_reducer
                 ? participant.call->in_backward
                 : participant.call->purpose == trace::Purpose::zero_gradients;
    };
    if (model.find_unused_parameters || std::ranges::none_of(root.callers, reduces)) continue;
    if (auto found = of_the_latest_step(root, model)) return found;
  }
  return std::nullopt;
}

}  // namespace whyhang
