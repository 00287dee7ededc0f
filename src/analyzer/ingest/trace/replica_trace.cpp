#include <algorithm>

#include "analyzer/ingest/trace/process_trace.h"

namespace whyhang {
namespace {

ParameterIndices read_indices(const TraceRefs& refs, trace::Ref ref, const Replica& replica) {
  ParameterIndices indices = refs.trace().array<std::uint32_t>(ref);
  std::erase_if(indices, [&](std::uint32_t index) { return index >= replica.parameters.size(); });
  return indices;
}

std::vector<Parameter> read_parameters(TraceRefs& refs, const trace::ModelEntry& model) {
  const auto entries = refs.trace().array<trace::ParameterEntry>(model.parameters);
  const trace::Round& round = model.round;
  // The first step under static_graph launches its buckets without marking anything.
  const bool all_launched = model.wrapper == trace::Wrapper::ddp &&
                            (round.state == trace::RoundState::reducing || round.state == trace::RoundState::finished);
  const bool sees_use = std::ranges::any_of(entries, [](const auto& entry) { return entry.used_until_step != 0; });
  std::vector<Parameter> parameters;
  for (const trace::ParameterEntry& entry : entries) {
    const std::string_view name = refs.trace().text(entry.name);
    const bool knows_use = sees_use && entry.use_is_watched != 0;
    const bool marked = round.number != 0 && entry.ready_round == round.number;
    const bool hooked = round.number != 0 && entry.hook_round == round.number;
    parameters.push_back({
        .name = name.empty() ? "parameter #" + std::to_string(parameters.size()) : std::string(name),
        .mixed_depth = entry.mixed_depth,
        .ready = marked || all_launched || (hooked && model.wrapper != trace::Wrapper::ddp),
        .hooked = hooked,
        .mark = marked ? entry.mark : trace::Mark::unknown,
        .use_in_forward = !knows_use                           ? Use::unknown
                          : entry.used_until_step > round.step ? Use::used
                                                               : Use::not_used,
        .frozen = (entry.facts & trace::kFrozen) != 0,
        .replaced = (entry.facts & trace::kReplaced) != 0,
        .bypasses_outputs = (entry.facts & trace::kBypassesOutputs) != 0,
        .ever_hooked = entry.first_hook_round != 0,
        .ever_used = entry.used_until_step != 0,
        .starved = entry.starved != 0,
        .returned = (entry.facts & trace::kReturned) != 0,
        .had_nested_gradient = entry.had_nested_gradient != 0,
        .use_site = refs.site(entry.use_site),
        .outside_use_site = refs.site(entry.outside_use_site),
        .nested_use_site = refs.site(entry.nested_use_site),
        .is_reduced =
            model.wrapper == trace::Wrapper::fsdp2 ? marked : hooked && round.state == trace::RoundState::finished,
    });
  }
  return parameters;
}

Layout read_layout(const TraceRefs& refs, const trace::LayoutEntry& entry, const Replica& replica) {
  const ParameterIndices indices = read_indices(refs, entry.parameters, replica);
  Layout layout;
  auto next = indices.begin();
  for (const std::uint32_t size : refs.trace().array<std::uint32_t>(entry.bucket_sizes)) {
    const auto end = next + std::min<std::ptrdiff_t>(size, indices.end() - next);
    layout.buckets.emplace_back(next, end);
    next = end;
  }
  return layout;
}

Review read_review(TraceRefs& refs, const trace::ReviewEntry& entry, const Replica& replica) {
  Review review{entry.step, refs.site(entry.forward_site), refs.site(entry.backward_site), {}};
  for (const trace::OutputEntry& output : refs.trace().array<trace::OutputEntry>(entry.outputs)) {
    review.outputs.push_back({refs.text(output.path), refs.text(output.hidden_in), refs.text(output.sealed_in),
                              output.use, read_indices(refs, output.parameters, replica)});
  }
  return review;
}

ModelSource read_model_source(TraceRefs& refs, const trace::SourceEntry& entry) {
  ModelSource source{entry.framework, refs.site(entry.forward), refs.site(entry.loss), {}};
  for (const trace::DefinitionEntry& definition : refs.trace().array<trace::DefinitionEntry>(entry.definitions))
    source.definitions.push_back({refs.text(definition.name), refs.site(definition.site)});
  return source;
}

}  // namespace

ModelParts::ModelParts(const trace::Trace& trace) {
  for (const auto& [ref, entry] : trace.all<trace::SourceEntry>()) sources.emplace(entry.model, entry);
  for (const auto& [ref, entry] : trace.all<trace::LayoutEntry>()) layouts[entry.model].push_back(entry);
  for (const auto& [ref, entry] : trace.all<trace::ReviewEntry>()) reviews[entry.model].emplace_back(ref, entry);
}

Replica read_replica(TraceRefs& refs, const ModelParts& parts, trace::Ref ref, const trace::ModelEntry& model) {
  const auto occurrences = [&](const trace::Occurrences& entry) {
    return Occurrences{entry.count, entry.first_step, refs.site(entry.first_site)};
  };
  const trace::Round& round = model.round;
  Replica replica{.identity = model.identity,
                  .name = refs.text(model.name),
                  .site = refs.site(model.site),
                  .replicas = model.replicas,
                  .find_unused_parameters = model.find_unused_parameters != 0,
                  .static_graph = model.static_graph != 0,
                  .parameters = read_parameters(refs, model),
                  .steps = model.steps,
                  .finished_rounds = model.finished_rounds,
                  .split_rounds = model.split_rounds,
                  .no_sync = occurrences(model.no_sync),
                  .without_backward = occurrences(model.without_backward),
                  .round = {.step = round.step,
                            .state = round.state,
                            .forward_site = refs.site(round.forward_site),
                            .backward_site = refs.site(round.backward_site),
                            .launched_buckets = round.launched_buckets,
                            .second_mark = round.second_mark,
                            .abandoned = round.abandoned != 0,
                            .restricted_inputs = round.restricted_inputs != 0},
                  .bypassed = occurrences(model.bypassed),
                  .applied_unreduced = occurrences(model.applied_unreduced),
                  .elements = model.elements,
                  .source = read_model_source(refs, value_at(parts.sources, ref)),
                  .world = model.world,
                  .wrapper = model.wrapper};
  if (round.marked_twice != 0 && round.marked_twice <= replica.parameters.size()) {
    replica.round.marked_twice = round.marked_twice - 1;
  }
  for (const trace::LayoutEntry& layout : value_at(parts.layouts, ref)) {
    if (layout.first_step <= round.step) replica.layouts.push_back(read_layout(refs, layout, replica));
  }
  if (replica.layouts.empty()) replica.layouts.emplace_back();
  for (const auto& [review_ref, review] : value_at(parts.reviews, ref)) {
    replica.reviews.push_back(read_review(refs, review, replica));
    if (review_ref == round.review) replica.round.outputs = replica.reviews.back().outputs;
  }
  return replica;
}

std::vector<Wrapping> read_wrappings(TraceRefs& refs) {
  std::vector<Wrapping> wrappings;
  for (const auto& [ref, entry] : refs.trace().all<trace::WrappingEntry>()) {
    Wrapping& wrapping = wrappings.emplace_back(
        Wrapping{entry.identity, entry.order, refs.site(entry.site), entry.replicas, {}, entry.world});
    for (const trace::ShapeEntry& parameter : refs.trace().array<trace::ShapeEntry>(entry.shapes))
      wrapping.parameters.push_back({refs.text(parameter.name), refs.text(parameter.shape)});
  }
  return wrappings;
}

}  // namespace whyhang
