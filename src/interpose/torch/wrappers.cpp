#include "interpose/torch/wrappers.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <utility>

#include "interpose/calls/training.h"
#include "interpose/calls/worlds.h"
#include "interpose/os/growing_map.h"
#include "interpose/recorder/recorder.h"
#include "interpose/recorder/table_space.h"
#include "interpose/replica/replica.h"
#include "interpose/torch/adapter.h"

namespace whyhang::interpose::torch {
namespace {

using trace::RoundState;

// The fields of `Description` and `Unit` in python/_whyhang_wrappers.py.
enum WrapperField : std::uint8_t { kClass, kParameterNames, kUnits, kNeedsAllGradients };
enum UnitField : std::uint8_t { kUnitObject, kUnitName, kUnitParameters };

struct WrappedModel {
  std::int64_t key;
  trace::ModelEntry* entry;
  std::span<trace::ParameterEntry> parameters;
  bool is_in_this_backward = false;
  // A compiled python_reducer gives no sign of a forward but the use of its first parameter, which may come repeatedly.
  const trace::ParameterEntry* first_used = nullptr;
  std::uint32_t uses_of_first = 0;
  std::uint32_t uses_in_a_forward = 0;
  std::size_t lookups_due_by_reducer = 0;  // its constructor looks up each parameter's accumulator, as a use does
};

struct Unit {
  WrappedModel* model;
  std::uint32_t index;
  std::string name;
  std::vector<const char*> objects;  // FSDP's own for each parameter
  std::span<trace::ParameterEntry> parameters;
};

struct Leaf {
  WrappedModel* model;
  trace::ParameterEntry* entry;
};

// Models and units are never freed.
struct State {
  std::array<WrappedModel*, 64> models;  // by the adapter's key, less one
  std::uint32_t keys_seen;
  GrowingMap<Unit*, 1024> units;
  GrowingMap<Leaf, 16384> leaves;
};
ForkLocal<State> state;
EntryCache<Leaf, 32768> accumulators;
EntryCache<trace::Ref, 1024> lists_of_missing;

std::span<WrappedModel*> wrapped_models() { return std::span(state->models).first(trace::load(state->keys_seen)); }

void add_units(trace::Writer& writer, WrappedModel& model, const std::vector<Value>& units) {
  std::vector<std::uint32_t> sizes;
  std::size_t first = 0;
  for (const Value& described : units) {
    const std::vector<Value>& objects = described[kUnitParameters].items;
    if (first + objects.size() > model.parameters.size()) return;
    auto* unit = new Unit{&model, static_cast<std::uint32_t>(sizes.size()), described[kUnitName].text};
    for (const Value& object : objects) unit->objects.push_back(reinterpret_cast<const char*>(object.number));
    unit->parameters = model.parameters.subspan(first, objects.size());
    state->units.set(key_of(reinterpret_cast<const void*>(described[kUnitObject].number)), unit);
    first += sizes.emplace_back(objects.size());
  }
  if (units.empty()) sizes.push_back(model.parameters.size());
  std::vector<std::uint32_t> indices(model.parameters.size());
  std::iota(indices.begin(), indices.end(), 0);
  model.entry->layout = writer.ref_of(&writer.add(
      trace::LayoutEntry{writer.ref_of(model.entry), 0, writer.add_numbers(sizes), writer.add_numbers(indices)}));
}

WrappedModel* adopt_wrapper(trace::Writer& writer, trace::Wrapper wrapper, std::int64_t key) {
  const Value description = adapter.call(AdapterFunction::describe_wrapper, {key});
  const std::vector<Value>& names = description[kParameterNames].items;
  if (!make_room_for_model(writer, names.size(), description[kParameterNames])) return nullptr;
  trace::Hash identity = trace::Hash().add(static_cast<int>(wrapper)).add(description[kClass].text);
  std::vector<trace::ParameterEntry> entries(names.size());
  for (std::size_t index = 0; index < names.size(); ++index) entries[index].name = intern(writer, names[index].text);
  auto* model = new WrappedModel{key, nullptr, writer.add_array<trace::ParameterEntry>(entries)};
  model->entry = &writer.add(trace::ModelEntry{.identity = nth_in_world(identity, default_world()),
                                               .name = intern(writer, description[kClass].text),
                                               .parameters = writer.ref_of(model->parameters.data()),
                                               .find_unused_parameters = description[kNeedsAllGradients].number == 0,
                                               .wrapper = wrapper,
                                               .world = default_world()});
  add_units(writer, *model, description[kUnits].items);
  return model;
}

// FSDP makes the tensors that autograd sees when it first gathers them.
void watch_leaves(WrappedModel& model) {
  constexpr std::uint32_t kStepsOfLooking = 8;
  if (model.entry->steps >= kStepsOfLooking ||
      std::ranges::all_of(model.parameters, &trace::ParameterEntry::use_is_watched))
    return;
  const Value leaves = adapter.call(AdapterFunction::list_leaves, {model.key});
  for (std::size_t index = 0; index < model.parameters.size(); ++index) {
    if (leaves[index].number == 0) continue;
    state->leaves.set(key_of(reinterpret_cast<const void*>(leaves[index].number)), {&model, &model.parameters[index]});
    model.parameters[index].use_is_watched = 1;
    std::atomic_ref(watches_wrapped_parameters).store(true);
    std::atomic_ref(unwatched_accumulation).store(nullptr);
  }
}

void append_pass(trace::Writer& writer, trace::RecordKind kind, const WrappedModel& model, trace::Ref site,
                 bool syncs) {
  writer.append({.kind = kind,
                 .flags = syncs ? std::uint8_t{0} : trace::kNoSyncRecord,
                 .time_ns = now_ns(),
                 .site = site,
                 .model = writer.ref_of(model.entry),
                 .step = model.entry->round.step},
                trace::Progress::unknown);
}

// Several backwards may follow one forward, and they count as one round.
void begin_backward(trace::Writer& writer, WrappedModel& model) {
  trace::Round& round = model.entry->round;
  model.is_in_this_backward = true;
  if (std::atomic_ref(round.state).exchange(RoundState::in_backward) != RoundState::awaiting_backward) return;
  round.backward_site = running_backward_site();
  const bool syncs = adapter.call(AdapterFunction::skips_reduction, {model.key}).number == 0;
  if (!syncs) note_occurrence(model.entry->no_sync, round.step, round.forward_site);
  append_pass(writer, trace::RecordKind::backward, model, round.backward_site, syncs);
}

bool is_in_backward() { return this_thread().backward_depth > 0 || this_thread().is_autograd_worker; }

WrappedModel* find_or_adopt(trace::Writer& writer, trace::Wrapper wrapper) {
  const std::int64_t key = adapter.call(AdapterFunction::find_entering_wrapper, {static_cast<int>(wrapper)}).number;
  if (key > std::ssize(state->models)) record_notice("models beyond the first 64 under FSDP or its like are not seen");
  if (key <= 0 || key > std::ssize(state->models)) return nullptr;
  if (std::cmp_greater(key, state->keys_seen)) {
    trace::store(state->models[key - 1], adopt_wrapper(writer, wrapper, key));
    trace::store(state->keys_seen, static_cast<std::uint32_t>(key));
  }
  if (state->models[key - 1] != nullptr) watch_leaves(*state->models[key - 1]);
  return state->models[key - 1];
}

void begin_forward(trace::Writer& writer, const WrappedModel& model) {
  trace::ModelEntry& entry = *model.entry;
  if (entry.round.state == RoundState::awaiting_backward)
    note_occurrence(entry.without_backward, entry.round.step, entry.round.forward_site);
  const trace::Ref site = find_caller(writer).python.site;
  entry.round = {.number = entry.round.number + 1,
                 .step = entry.steps,
                 .forward_site = site,
                 .state = RoundState::awaiting_backward};
  set_step(writer, trace::StepSource::wrapper, trace::fetch_add(entry.steps, 1));
  append_pass(writer, trace::RecordKind::forward, model, site, true);
}

bool begins_forward_with(WrappedModel& model, const trace::ParameterEntry* used) {
  if (model.first_used == nullptr) model.first_used = used;
  if (used != model.first_used) return false;
  if (model.uses_in_a_forward == 0 && model.entry->round.state > RoundState::awaiting_backward)
    model.uses_in_a_forward = model.uses_of_first;
  const bool is_due =
      model.entry->round.state != RoundState::awaiting_backward || model.uses_of_first == model.uses_in_a_forward;
  model.uses_of_first = is_due ? 1 : model.uses_of_first + 1;
  return is_due;
}

}  // namespace

void adopt_python_reducer(trace::Writer& writer, std::size_t parameters) {
  if (WrappedModel* model = find_or_adopt(writer, trace::Wrapper::python_reducer))
    model->lookups_due_by_reducer = parameters;
}

void begin_wrapped_forward(trace::Wrapper wrapper) {
  trace::Writer* writer = is_in_backward() ? nullptr : recorder();
  if (const WrappedModel* model = writer == nullptr ? nullptr : find_or_adopt(*writer, wrapper))
    begin_forward(*writer, *model);
}

// Compiled autograd runs no AccumulateGrad.
void begin_any_backward(trace::Writer& writer) {
  for (WrappedModel* model : wrapped_models()) {
    if (model != nullptr && model->entry->wrapper == trace::Wrapper::python_reducer &&
        model->entry->round.state == RoundState::awaiting_backward)
      begin_backward(writer, *model);
  }
}

void begin_sharded_backward(trace::Wrapper wrapper) {
  const auto is_waiting = [](const WrappedModel* model) { return model != nullptr && !model->is_in_this_backward; };
  trace::Writer* writer = recorder();
  if (writer == nullptr || std::ranges::none_of(wrapped_models(), is_waiting)) return;
  const std::int64_t key = adapter.call(AdapterFunction::find_wrapper_in_backward, {static_cast<int>(wrapper)}).number;
  if (key > 0 && key <= std::ssize(wrapped_models()) && is_waiting(state->models[key - 1]))
    begin_backward(*writer, *state->models[key - 1]);
}

void end_wrapped_backward(bool raised) {
  for (WrappedModel* model : wrapped_models()) {
    if (model == nullptr || !std::exchange(model->is_in_this_backward, false)) continue;
    trace::store(model->entry->round.state, raised ? RoundState::backward_raised : RoundState::finished);
  }
}

void note_wrapped_use(const Tensor& leaf, const void* accumulator) {
  const Leaf found = state->leaves.get(key_of(leaf.implementation));
  if (found.model == nullptr) return;
  accumulators.set(key_of(accumulator), found);
  if (found.model->lookups_due_by_reducer > 0) {
    --found.model->lookups_due_by_reducer;
    return;
  }
  trace::Writer* writer = is_in_backward() ? nullptr : recorder();
  if (writer == nullptr) return;
  if (found.model->entry->wrapper == trace::Wrapper::python_reducer && begins_forward_with(*found.model, found.entry))
    begin_forward(*writer, *found.model);
  found.entry->used_until_step = found.model->entry->steps;
  if (found.entry->use_site == 0) found.entry->use_site = read_python_stack(*writer).site;
}

Returned<3> accumulate_gradient(Accumulation* real, void* accumulator, void* gradients) {
  if (!trace::load(watches_wrapped_parameters)) {
    std::atomic_ref(unwatched_accumulation).store(real);
    // Another thread may have begun to watch meanwhile.
    if (std::atomic_ref(watches_wrapped_parameters).load()) std::atomic_ref(unwatched_accumulation).store(nullptr);
  }
  const Leaf found = trace::load(watches_wrapped_parameters) ? accumulators.get(key_of(accumulator)) : Leaf{};
  if (found.model != nullptr) {
    trace::Writer* writer = found.model->is_in_this_backward ? nullptr : recorder();
    if (writer != nullptr) begin_backward(*writer, *found.model);
    found.entry->hook_round = found.model->entry->round.number;
    if (found.entry->first_hook_round == 0) found.entry->first_hook_round = found.entry->hook_round;
  }
  return real(accumulator, gradients);
}

trace::ModuleEntry describe_unit(trace::Writer& writer, const void* object) {
  const Unit* unit = state->units.get(key_of(object));
  if (unit == nullptr) return {};
  return {intern(writer, unit->name), writer.ref_of(unit->model->entry), unit->index};
}

// FSDP lists them in the unit's own order. If it does not, nothing is known.
trace::Ref note_reduction_of_unit(trace::Writer& writer, const void* object, const char* list) {
  const Unit* unit = state->units.get(key_of(object));
  if (unit == nullptr || list == nullptr || std::string_view(type_name_of(list)) != "list") return 0;
  const std::span reduced(python_field<const char* const*>(list, kListItems),
                          python_field<std::size_t>(list, kListLength));
  const auto for_each_missing = [&](const auto& visit) {
    std::size_t next = 0;
    for (std::uint32_t index = 0; index < unit->objects.size(); ++index) {
      if (next < reduced.size() && reduced[next] == unit->objects[index]) {
        unit->parameters[index].ready_round = unit->model->entry->round.number;
        ++next;
      } else {
        visit(index);
      }
    }
    return next == reduced.size();
  };
  trace::Hash key = trace::Hash().add("missing");
  if (!for_each_missing([&](std::uint32_t index) { key.add(index); })) return 0;
  if (const trace::Ref known = lists_of_missing.get(key.value())) return known;
  std::vector<std::uint32_t> numbers{static_cast<std::uint32_t>(unit->objects.size() - reduced.size())};
  for_each_missing([&](std::uint32_t index) { numbers.push_back(index); });
  if (!make_room_for(writer, numbers.size() * sizeof(std::uint32_t))) return 0;
  const trace::Ref added = writer.add_numbers(numbers);
  lists_of_missing.set(key.value(), added);
  return added;
}

}  // namespace whyhang::interpose::torch
