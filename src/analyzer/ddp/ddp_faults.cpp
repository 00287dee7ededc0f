// A backward that leaves DDP short of gradients is not yet a fault: a second backward may bring the rest. It becomes
// one when the rank moves on, which shows in one of three ways. DDP refuses the next forward; the process ends,
// either as if all were well or after steps that one backward was enough for; or peers that wait for this model's
// buckets are at a root with the rank.
#include "analyzer/ddp/ddp_faults.h"

#include <algorithm>
#include <map>

#include "analyzer/match/roots.h"

namespace whyhang {
namespace {

using trace::RoundState;

const Participant* participant_of(const Root& root, const Process* process) {
  for (const Participants* participants : {&root.callers, &root.absent}) {
    const auto found = std::ranges::find(*participants, process, &Participant::process);
    if (found != participants->end()) return &*found;
  }
  return nullptr;
}

bool comes_after_round(const Root& root, const Replica& replica) {
  const Participant* own = participant_of(root, replica.process);
  return own != nullptr && root.kind != RootKind::lost_mismatch &&
         (own->call == nullptr || own->call->order > replica.round.order);
}

bool is_bucket_of(const Call* call, const Replica& replica) {
  return call != nullptr && call->replica != nullptr && call->replica->identity == replica.identity &&
         call->purpose != trace::Purpose::bucket_rebuild;
}

bool holds_up_buckets(const Root& root, const Replica& replica) {
  return comes_after_round(root, replica) && !is_bucket_of(participant_of(root, replica.process)->call, replica) &&
         std::ranges::any_of(root.callers,
                             [&](const Participant& participant) { return is_bucket_of(participant.call, replica); });
}

bool has_raised(const Replica& replica) {
  return replica.round.marked_twice ||
         (replica.round.abandoned && replica.round.state == RoundState::short_of_gradients);
}

bool is_suspect(const Replica& replica) {
  if (has_raised(replica)) return true;
  return replica.round.state == RoundState::short_of_gradients && replica.process->life != Life::unrecorded &&
         replica.split_rounds == 0;
}

bool has_moved_on(const Replica& replica, const std::vector<Root>& roots, Seconds timeout) {
  if (has_raised(replica) || replica.process->ended_well()) return true;
  if (replica.process->has_ended() && replica.finished_rounds > 0) return true;
  return std::ranges::any_of(
      roots, [&](const Root& root) { return is_due(root, timeout) && holds_up_buckets(root, replica); });
}

bool is_past(const Replica& replica, std::uint32_t step) {
  const RoundState state = replica.round.state;
  const bool backward_is_over =
      state != RoundState::none && state != RoundState::awaiting_backward && state != RoundState::in_backward;
  return replica.round.step > step || (replica.round.step == step && (backward_is_over || has_raised(replica)));
}

}  // namespace

std::vector<Model> find_models(const Job& job) {
  std::vector<Model> models;
  std::map<std::uint64_t, std::size_t> position_of;
  for (const Process& process : job.processes) {
    if (process.is_summary) continue;
    for (const Replica& replica : process.replicas) {
      const auto [position, is_new] = position_of.try_emplace(replica.identity, models.size());
      if (is_new) models.emplace_back();
      models[position->second].push_back(&replica);
    }
  }
  for (Model& model : models)
    std::ranges::sort(model, {}, [](const Replica* replica) { return replica->process->rank; });
  return models;
}

std::vector<DdpFault> find_ddp_faults(const std::vector<Model>& models, const std::vector<Root>& roots,
                                      Seconds timeout) {
  std::vector<DdpFault> faults;
  for (const Model& model : models) {
    std::optional<std::uint32_t> step;
    for (const Replica* replica : model) {
      if (is_suspect(*replica) && replica->round.step < step.value_or(~0U) && has_moved_on(*replica, roots, timeout)) {
        step = replica->round.step;
      }
    }
    if (!step) continue;
    DdpFault& fault = faults.emplace_back(DdpFault{.model = model, .step = *step});
    for (const Replica* replica : model) {
      if (is_suspect(*replica) && replica->round.step == *step) fault.faulty.push_back(replica);
      if (!is_past(*replica, *step)) fault.undecided.insert(replica->process->rank);
    }
    for (const Root& root : roots) {
      const auto caused_it = [&](const Replica* replica) { return comes_after_round(root, *replica); };
      if (std::ranges::any_of(fault.faulty, caused_it)) fault.consequences.push_back(&root);
    }
  }
  return faults;
}

}  // namespace whyhang
