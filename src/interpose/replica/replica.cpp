#include "interpose/replica/replica.h"

#include <utility>

#include "interpose/calls/training.h"
#include "interpose/calls/worlds.h"
#include "interpose/recorder/recorder.h"
#include "interpose/recorder/table_space.h"

namespace whyhang::interpose {
namespace {

using trace::RoundState;

// The fields of the adapter's answers.
enum ReviewField : std::uint8_t { kWantsReview, kOutputs, kFed, kFacts };
enum OutputField : std::uint8_t { kPath, kHiddenIn, kSealedIn, kUse, kParameters };

std::span<trace::ParameterEntry> add_parameters(trace::Writer& writer, const Value& description,
                                                const Buckets& buckets) {
  const std::size_t count = count_parameters(buckets);
  std::vector<trace::ParameterEntry> parameters(count);
  for (std::size_t index = 0; index < count; ++index) {
    parameters[index].name = intern(writer, description[kNames][index].text);
    parameters[index].mixed_depth = static_cast<std::uint8_t>(description[kMixedDepths][index].number);
  }
  return writer.add_array<trace::ParameterEntry>(parameters);
}

trace::ModelEntry describe_model(trace::Writer& writer, std::uint64_t identity, const Value& description,
                                 trace::Ref parameters) {
  return {.identity = identity,
          .name = intern(writer, description[kClassName].text),
          .site = find_caller(writer).python.site,
          .parameters = parameters,
          .replicas = static_cast<std::uint32_t>(description[kReplicas].number),
          .find_unused_parameters = description[kFindUnused].number != 0,
          .elements = static_cast<std::uint64_t>(description[kElements].number),
          .world = default_world()};
}

}  // namespace

void note_occurrence(trace::Occurrences& occurrences, std::uint32_t step, trace::Ref site) {
  if (occurrences.count == 0) occurrences = {0, step, site};
  occurrences.latest_step = step;
  occurrences.latest_site = site;
  trace::store(occurrences.count, occurrences.count + 1);
}

bool make_room_for_model(trace::Writer& writer, std::size_t parameters, const Value& names) {
  constexpr std::size_t kBytesOfAParameter = 128;
  std::size_t bytes = parameters * kBytesOfAParameter;
  for (const Value& name : names.items) bytes += name.text.size();
  const bool has_room = make_room_for(writer, bytes);
  if (!has_room) record_notice("some wrapped models are not seen: their parameters do not fit into the trace");
  return has_room;
}

std::size_t count_parameters(const Buckets& buckets) {
  std::size_t count = 0;
  for (const auto& bucket : buckets.elements()) count += bucket.elements().size();
  return count;
}

std::uint64_t identify_model(const Value& description) {
  return nth_in_world(trace::Hash().add("model").add(description[kGroupKey].text), default_world());
}

Replica::Replica(trace::Writer& writer, Adapter& adapter, std::int64_t adapter_key, std::uint64_t identity,
                 const Value& description, const Buckets& buckets)
    : writer_(writer),
      adapter_(adapter),
      adapter_key_(adapter_key),
      parameters_(add_parameters(writer, description, buckets)),
      model_(writer.add(describe_model(writer, identity, description, writer.ref_of(parameters_.data())))) {
  set_layout(buckets);
}

void Replica::set_layout(const Buckets& buckets) {
  std::vector<std::uint32_t> sizes;
  std::vector<std::uint32_t> indices;
  for (const auto& bucket : buckets.elements()) {
    sizes.push_back(static_cast<std::uint32_t>(bucket.elements().size()));
    indices.insert(indices.end(), bucket.first, bucket.last);
  }
  bucket_count_ = sizes.size();
  const trace::LayoutEntry layout{ref(), model_.steps == 0 ? 0 : model_.steps - 1, writer_.add_numbers(sizes),
                                  writer_.add_numbers(indices)};
  trace::store(model_.layout, writer_.ref_of(&writer_.add(layout)));
}

bool Replica::is_round_open() const {
  return model_.round.state != RoundState::none && model_.round.state != RoundState::finished && !is_frozen();
}

void Replica::set_state(RoundState state) {
  if (!is_frozen()) trace::store(model_.round.state, state);
  close_shortcuts();
}

void Replica::reset() {
  trace::store(model_.round.abandoned, 0);
  trace::store(model_.round.marked_twice, 0);
  set_state(RoundState::none);
}

bool Replica::expects_shared_gradients() const {
  return shares_parameters_ && (in_this_backward_ || (has_unreduced_gradient_ && under_no_sync_));
}

void Replica::disown_shared_gradients() {
  if (shares_parameters_ && !expects_shared_gradients()) has_unreduced_gradient_ = false;
}

CallPurpose Replica::purpose(trace::Purpose purpose) const {
  const bool in_forward = purpose == trace::Purpose::bucket_rebuild && model_.steps > 0;
  return {purpose, ref(), in_forward ? model_.steps - 1 : model_.round.step};
}

void Replica::begin_forward(trace::Ref site) {
  const bool synchronizes = std::exchange(next_forward_synchronizes_, false);
  check_for_update();
  under_no_sync_ = !synchronizes;
  const std::uint32_t step = trace::fetch_add(model_.steps, 1);
  set_step(writer_, trace::StepSource::wrapper, step);
  if (!synchronizes) note_occurrence(model_.no_sync, step, site);
  forward_site_ = site;
  in_forward_ = true;
  close_shortcuts();
  writer_.append({.kind = trace::RecordKind::forward,
                  .flags = synchronizes ? std::uint8_t{0} : trace::kNoSyncRecord,
                  .time_ns = now_ns(),
                  .site = site,
                  .model = ref(),
                  .step = step},
                 trace::Progress::unknown);
}

// The forward may also have raised for a peer's sake, in the broadcast of the new layout.
void Replica::forward_refused() {
  const RoundState state = model_.round.state;
  if (state == RoundState::short_of_gradients || state == RoundState::backward_raised) {
    trace::store(model_.round.abandoned, 1);
    close_shortcuts();
  }
}

void Replica::end_forward() {
  if (is_frozen()) return;
  trace::Round& round = model_.round;
  const bool joins_earlier_forwards = round.state == RoundState::awaiting_backward;
  if (joins_earlier_forwards) note_occurrence(model_.without_backward, round.step, round.forward_site);
  if (!joins_earlier_forwards) first_step_of_loss_ = model_.steps - 1;
  in_forward_ = false;
  backward_calls_ = 0;
  set_state(RoundState::none);
  round = {.number = round.number + 1, .step = model_.steps - 1, .forward_site = forward_site_};
  set_state(RoundState::awaiting_backward);
  const Value answer = adapter_.call(AdapterFunction::after_forward, {adapter_key_, joins_earlier_forwards});
  if (!answer.items.empty()) record_review(answer, false);
}

void Replica::note_use(WatchedParameter& parameter, bool in_backward, AccumulatorLookup* real) {
  const std::uint64_t epoch = trace::load(*shortcut_epoch);
  if (is_frozen() || (!in_forward_ && !is_round_open())) return;
  trace::ParameterEntry& entry = *parameter.entry;
  trace::Ref& site = in_backward ? entry.nested_use_site : in_forward_ ? entry.use_site : entry.outside_use_site;
  if (site == 0 && recorder() != nullptr) site = read_python_stack(writer_).site;
  if (!in_forward_ || in_backward) return;
  entry.used_until_step = model_.steps;
  if (site == 0) return;
  ForwardShortcut& open = forward_shortcut;
  if (open.epoch == epoch && open.used_last->replica == this) trace::store(open.used_last->used_next, &parameter);
  open = {epoch, &parameter, real, model_.steps};
}

void Replica::note_gradient_hook(std::size_t parameter, trace::Mark mark) {
  has_unreduced_gradient_ = has_unreduced_gradient_ || (!is_round_open() && !is_frozen());
  if (!is_round_open() || parameter >= parameters_.size()) return;
  trace::ParameterEntry& entry = parameters_[parameter];
  entry.hook_round = model_.round.number;
  if (mark == trace::Mark::nested_gradient) entry.had_nested_gradient = 1;
  ready_before_hook_ = entry.ready_round == model_.round.number;
  if (entry.first_hook_round == 0) entry.first_hook_round = model_.round.number;
  if (!std::exchange(in_this_backward_, true)) set_state(RoundState::in_backward);
}

bool Replica::mark_ready(std::size_t parameter, trace::Mark mark) {
  if (!is_round_open() || parameter >= parameters_.size()) return false;
  trace::ParameterEntry& entry = parameters_[parameter];
  if (entry.ready_round == model_.round.number) return true;
  entry.mark = mark;
  trace::store(entry.ready_round, model_.round.number);
  return false;
}

void Replica::open_backward_shortcut(const void* reducer, trace::Mark mark, ReducerHook* real_marking) const {
  const std::uint64_t epoch = trace::load(*shortcut_epoch);
  BackwardShortcut& open = backward_shortcut;
  if (!is_round_open() || !in_this_backward_ || open.hooked >= parameters_.size()) return;
  open.hooked_entry = &parameters_[open.hooked];
  open.epoch = epoch;
  open.reducer = reducer;
  open.entries = parameters_.data();
  open.count = parameters_.size();
  open.round = model_.round.number;
  open.mark = mark;
  open.real_marking = real_marking;
}

void Replica::note_marked_twice(std::size_t parameter, trace::Mark mark) {
  // The round's first hook marks the unused parameters, its own included, before it marks its own for the gradient.
  if (!ready_before_hook_) parameters_[parameter].mark = trace::Mark::presumed_unused;
  model_.round.second_mark = mark;
  model_.round.backward_site = running_backward_site();
  trace::store(model_.round.marked_twice, static_cast<std::uint32_t>(parameter + 1));
  close_shortcuts();
}

// static_graph counts gradients, and raises at one too many before it would mark the parameter again.
void Replica::note_refused_gradient(std::size_t parameter, trace::Mark mark) {
  if (model_.static_graph == 0 || !is_round_open() || parameter >= parameters_.size()) return;
  if (parameters_[parameter].ready_round == model_.round.number) note_marked_twice(parameter, mark);
}

CallPurpose Replica::launch_bucket() {
  CallPurpose launch = purpose(trace::Purpose::bucket);
  launch.communicator = &model_.communicator;
  if (!is_round_open()) return launch;
  launch.bucket = trace::fetch_add(model_.round.launched_buckets, 1);
  if (launch.bucket + 1 == bucket_count_) set_state(RoundState::reducing);
  return launch;
}

void Replica::finish_round() {
  if (!is_round_open()) return;
  ++model_.finished_rounds;
  updates_when_unreduced_.reset();
  if (backward_calls_ > 0) ++model_.split_rounds;
  set_state(RoundState::finished);
}

// Such gradients do no harm until an optimizer applies them: they may be added to later ones, or cleared.
void Replica::note_unreduced_backward(trace::Ref site) {
  if (!under_no_sync_) note_occurrence(model_.bypassed, model_.steps, site);
  check_for_update();
  unreduced_site_ = site;
  constexpr std::uint32_t kEnoughUpdates = 1000;  // the finding needs no more, and each look takes the GIL
  if (!updates_when_unreduced_ && model_.applied_unreduced.count < kEnoughUpdates)
    updates_when_unreduced_ = adapter_.call(AdapterFunction::count_updates, {adapter_key_}).number;
}

void Replica::check_for_update() {
  if (updates_when_unreduced_ &&
      adapter_.call(AdapterFunction::count_updates, {adapter_key_}).number != *updates_when_unreduced_)
    note_update();
}

void Replica::begin_optimizer_step() {
  if (updates_when_unreduced_ && adapter_.call(AdapterFunction::is_in_fused_step, {adapter_key_}).number != 0)
    note_update();
}

void Replica::note_update() {
  note_occurrence(model_.applied_unreduced, model_.steps == 0 ? 0 : model_.steps - 1, unreduced_site_);
  updates_when_unreduced_.reset();
}

void Replica::end_backward(const Caller& caller, bool raised, bool restricted_inputs) {
  if (std::exchange(has_unreduced_gradient_, false) && !in_this_backward_ && !raised)
    note_unreduced_backward(caller.python.site);
  if (!std::exchange(in_this_backward_, false) || is_frozen()) return;
  ++backward_calls_;
  trace::Round& round = model_.round;
  round.backward_site = caller.python.site;
  round.restricted_inputs = restricted_inputs;
  if (round.state == RoundState::in_backward) {
    if (!raised) review_unfinished_round();
    set_state(raised ? RoundState::backward_raised : RoundState::short_of_gradients);
  } else if (adapter_wants_review_ && !raised) {
    adapter_wants_review_ = false;
    record_review(adapter_.call(AdapterFunction::after_backward, {adapter_key_, 1}), true);
  }
}

// A loop that always takes two backward calls comes here at every step, with gaps that it has had before.
void Replica::review_unfinished_round() {
  trace::Hash gaps;
  for (const trace::ParameterEntry& entry : parameters_) gaps.add(entry.ready_round == model_.round.number ? 1 : 0);
  if (const auto known = reviews_by_gaps_.find(gaps.value()); known != reviews_by_gaps_.end()) {
    model_.round.review = known->second;
    return;
  }
  constexpr std::size_t kMaxGaps = 64;
  const bool has_room = reviews_left_ > 0 && reviews_by_gaps_.size() < kMaxGaps;
  model_.round.review =
      has_room ? record_review(adapter_.call(AdapterFunction::after_backward, {adapter_key_, 0}), false) : 0;
  if (has_room) reviews_by_gaps_[gaps.value()] = model_.round.review;
}

bool Replica::was_skipped(std::uint32_t parameter) const {
  const std::uint32_t used_until = parameter < parameters_.size() ? parameters_[parameter].used_until_step : 0;
  return used_until != 0 && used_until <= first_step_of_loss_;
}

trace::Ref Replica::record_review(const Value& answer, bool finished) {
  adapter_wants_review_ = answer[kWantsReview].number != 0;
  for (const std::uint32_t fed : answer[kFed].numbers()) {
    if (fed < parameters_.size()) parameters_[fed].starved = 0;
  }
  for (std::size_t index = 0; index < answer[kFacts].items.size() && index < parameters_.size(); ++index) {
    parameters_[index].facts = static_cast<std::uint8_t>(answer[kFacts][index].number);
  }
  std::size_t bytes = 0;
  for (const Value& output : answer[kOutputs].items) {
    constexpr std::size_t kBytesOfAnOutput = 256;
    bytes += kBytesOfAnOutput + (output[kParameters].items.size() * sizeof(std::uint32_t));
  }
  if (bytes == 0 || reviews_left_ == 0 || !make_room_for(writer_, bytes)) return 0;
  --reviews_left_;

  const trace::Round& round = model_.round;
  std::vector<trace::OutputEntry> outputs;
  for (const Value& output : answer[kOutputs].items) {
    std::vector<std::uint32_t> indices = output[kParameters].numbers();
    // The adapter judges an output that is freed by now from an earlier step, whose graph may have had more layers.
    if (round.state == RoundState::in_backward) std::erase_if(indices, [&](auto index) { return was_skipped(index); });
    outputs.push_back({intern(writer_, output[kPath].text), intern(writer_, output[kHiddenIn].text),
                       intern(writer_, output[kSealedIn].text), writer_.add_numbers(indices),
                       static_cast<trace::OutputUse>(output[kUse].number)});
    for (const std::uint32_t index : indices) {
      if (!finished || index >= parameters_.size()) continue;
      const std::uint32_t first_hook = parameters_[index].first_hook_round;
      if (first_hook == 0 || first_hook == round.number) parameters_[index].starved = 1;
    }
  }
  const trace::Ref list = writer_.ref_of(writer_.add_array<trace::OutputEntry>(outputs).data());
  return writer_.ref_of(
      &writer_.add(trace::ReviewEntry{ref(), list, round.step, round.forward_site, round.backward_site}));
}

}  // namespace whyhang::interpose
