#include "analyzer/views/buckets.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "analyzer/ddp/ddp_faults.h"

namespace whyhang {
namespace {

std::string describe(const Round& round) {
  if (round.marked_twice) return "a parameter was marked ready twice";
  switch (round.state) {
    case trace::RoundState::awaiting_backward: return "before backward";
    case trace::RoundState::in_backward: return "in backward";
    case trace::RoundState::short_of_gradients: return "backward ended without every gradient";
    case trace::RoundState::backward_raised: return "backward raised";
    case trace::RoundState::reducing: return "waiting for the reduction";
    case trace::RoundState::finished: return "backward finished";
    default: return "no forward yet";
  }
}

ReplicaBuckets state_of(const Replica& replica) {
  ReplicaBuckets state{{replica.process->rank}, replica.round.step, describe(replica.round)};
  for (const ParameterIndices& indices : replica.buckets()) {
    BucketState bucket{.launched = state.buckets.size() < replica.round.launched_buckets};
    for (const std::uint32_t index : indices) {
      const Parameter& parameter = replica.parameters[index];
      bucket.parameters.push_back(parameter.name);
      if (!parameter.ready) bucket.not_ready.push_back(parameter.name);
    }
    if (replica.wrapper != trace::Wrapper::ddp)
      bucket.launched =
          std::ranges::any_of(indices, [&](std::uint32_t index) { return replica.parameters[index].is_reduced; });
    state.buckets.push_back(std::move(bucket));
  }
  if (replica.reviews.empty()) return state;
  for (const Output& output : replica.reviews.back().outputs) {
    if (output.use == trace::OutputUse::in_loss) state.outputs_in_loss.emplace_back(output.path);
    if (output.use == trace::OutputUse::left_out) state.outputs_left_out.emplace_back(output.path);
  }
  return state;
}

auto without_ranks(const ReplicaBuckets& replica) {
  return std::tie(replica.step, replica.state, replica.buckets, replica.outputs_in_loss, replica.outputs_left_out);
}

// The stages of a pipeline may be of one class, and have other parameters.
std::vector<Model> find_all_models(const Job& job) {
  std::vector<Model> models = find_models(job);
  std::map<std::pair<std::uint64_t, std::size_t>, Model> others;
  for (const Process& process : job.processes) {
    for (const Replica& replica : process.other_wrappers) {
      if (!replica.parameters.empty()) others[{replica.identity, replica.parameters.size()}].push_back(&replica);
    }
  }
  for (auto& [key, model] : others) models.push_back(std::move(model));
  return models;
}

}  // namespace

std::vector<ModelBuckets> list_buckets(std::span<const Job> jobs) {
  std::vector<ModelBuckets> models;
  for (const Job& job : jobs) {
    for (const Model& model : find_all_models(job)) {
      const Replica& first = *model.front();
      ModelBuckets listed{std::string(first.name),
                          first.find_unused_parameters && first.wrapper == trace::Wrapper::ddp,
                          first.static_graph,
                          first.no_sync.count,
                          {},
                          std::string(name_of(first.wrapper))};
      for (const Replica* replica : model) {
        ReplicaBuckets state = state_of(*replica);
        const auto same = std::ranges::find(listed.replicas, without_ranks(state), without_ranks);
        if (same == listed.replicas.end()) {
          listed.replicas.push_back(std::move(state));
        } else {
          same->ranks.merge(state.ranks);
        }
      }
      models.push_back(std::move(listed));
    }
  }
  return models;
}

}  // namespace whyhang
