// The entries of a rank's DDP wrappers and FSDP2 units.
#include <algorithm>
#include <numeric>
#include "attach/to_trace/rank_trace.h"
#include "trace/ddp_entries.h"

namespace whyhang::attach {
namespace {

constexpr std::uint32_t kOnlyRound = 1;

trace::RoundState state_of_round(const DdpModel& model, bool is_in_its_forward, bool backward_runs,
                                 bool has_open_bucket) {
  using enum trace::RoundState;
  if (model.forwards == 0 || is_in_its_forward) return none;
  if (!model.expects_gradients) return backward_runs && has_open_bucket ? reducing : finished;
  if (!model.has_begun_reduction) return backward_runs ? in_backward : awaiting_backward;
  return backward_runs ? in_backward : short_of_gradients;
}

trace::Ref add_parameters(TraceDraft& draft, const std::vector<std::string>& names,
                          const std::vector<std::uint64_t>& ready) {
  std::vector<trace::ParameterEntry> entries;
  entries.reserve(names.size());
  for (const std::string& name : names) entries.push_back({.name = draft.text(name), .first_hook_round = kOnlyRound});
  for (const std::uint64_t index : ready) entries[index].hook_round = entries[index].ready_round = kOnlyRound;
  return draft.add_all(entries);
}

trace::Hash identity_of(const std::vector<std::string>& parameters) {
  trace::Hash identity;
  for (const std::string& name : parameters) identity.add(name);
  return identity;
}

}  // namespace

ModelRefs add_ddp_model(TraceDraft& draft, const Look& look, const DdpModel& model, trace::Ref communicator,
                        const RankCalls& calls) {
  using enum trace::RoundState;
  const TorchGroup& group = *std::ranges::find(look.groups, model.group, &TorchGroup::native);
  const std::uint32_t unmatched = model.forwards - std::min(model.forwards, model.backwards);
  const bool is_in_its_forward = unmatched > 0 && std::ranges::any_of(look.threads, [&](const ThreadLook& thread) {
                                   return thread.call.forward_of == model.wrapper;
                                 });
  const auto runner =
      std::ranges::find_if(look.threads, [](const ThreadLook& thread) { return is_in_backward(thread.frames); });
  const bool backward_runs = runner != look.threads.end();
  const bool has_open_bucket =
      std::ranges::any_of(calls.all, [&](const RankCall& call) { return call.model == &model && !call.is_finished; });
  const trace::RoundState state = state_of_round(model, is_in_its_forward, backward_runs, has_open_bucket);
  const bool is_backward_to_come = state == none || (model.expects_gradients && !model.has_gradients);
  const bool is_under_no_sync = model.has_gradients && !model.expects_gradients && state == finished;
  const std::uint32_t step = std::max(model.forwards, 1U) - 1;

  trace::ModelEntry& entry = draft.writer().add(trace::ModelEntry{
      .identity = identity_of(model.parameters).add(group.name).value(),
      .name = draft.text(model.name),
      .parameters = add_parameters(draft, model.parameters, state == none ? std::vector<std::uint64_t>() : model.ready),
      .communicator = communicator,
      .replicas = static_cast<std::uint32_t>(group.size),
      .steps = model.forwards,
      .finished_rounds = model.backwards - std::min(model.backwards, model.has_gradients ? 1U : 0U),
      .no_sync = {.count = is_under_no_sync ? 1U : 0U},
      .without_backward = {.count = unmatched - std::min(unmatched, is_backward_to_come ? 1U : 0U)},
      .round = {.number = kOnlyRound,
                .step = step,
                .backward_site = backward_runs ? draft.site(runner->frames) : 0,
                .launched_buckets = static_cast<std::uint32_t>(model.launched_buckets),
                .state = state},
      .find_unused_parameters = model.finds_unused_parameters,
      .static_graph = model.has_static_graph,
      .world = draft.header().latest_world});
  std::vector<std::uint32_t> sizes;
  std::vector<std::uint32_t> indices;
  for (const DdpBucket& bucket : model.buckets) {
    sizes.push_back(bucket.parameters.size());
    indices.insert(indices.end(), bucket.parameters.begin(), bucket.parameters.end());
  }
  const trace::Ref ref = draft.writer().ref_of(&entry);
  entry.layout = draft.add(trace::LayoutEntry{ref, 0, draft.add_all(sizes), draft.add_all(indices)});
  const bool has_its_buckets = std::ranges::any_of(
      calls.all, [&](const RankCall& call) { return call.model == &model && call.step == step && call.bucket == 0; });
  return {ref, has_its_buckets || model.forwards == 0 ? std::nullopt : std::optional(step)};
}

// The unit stands for a model of one bucket.
void add_sharded_module(TraceDraft& draft, const ShardedModule& module, trace::Record& record) {
  trace::ModuleEntry entry{draft.text(module.name)};
  if (module.without_gradient) {
    std::vector<std::uint32_t> indices(module.parameters.size());
    std::iota(indices.begin(), indices.end(), 0);
    std::vector<std::uint64_t> reduced;
    std::ranges::set_difference(indices, *module.without_gradient, std::back_inserter(reduced));
    trace::ModelEntry& model =
        draft.writer().add(trace::ModelEntry{.identity = identity_of(module.parameters).value(),
                                             .name = entry.name,
                                             .parameters = add_parameters(draft, module.parameters, reduced),
                                             .round = {.number = kOnlyRound, .state = trace::RoundState::in_backward},
                                             .wrapper = trace::Wrapper::fsdp2});
    entry.model = draft.writer().ref_of(&model);
    model.layout = draft.add(trace::LayoutEntry{entry.model, 0,
                                                draft.add_all(std::vector{static_cast<std::uint32_t>(indices.size())}),
                                                draft.add_all(indices)});
    std::vector<std::uint32_t> detail = *module.without_gradient;
    detail.insert(detail.begin(), detail.size());
    record.detail = draft.add_all(detail);
  }
  record.model = draft.add(entry);
}

}  // namespace whyhang::attach
