// One data-parallel wrapper in this process, PyTorch's or Paddle's: mirrors its reducer's progress into the trace.
// trace/ddp_entries.h has the terms.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>

#include "interpose/calls/threads.h"
#include "interpose/loader/cxx_types.h"
#include "interpose/python/adapter.h"
#include "interpose/replica/shortcuts.h"
#include "trace/ddp_entries.h"
#include "trace/writer.h"

namespace whyhang::interpose {

using Buckets = Vector<Vector<std::size_t>>;

// The fields of the adapter's description of a model.
enum ModelField : std::uint8_t {
  kClassName,
  kGroupKey,
  kReplicas,
  kFindUnused,
  kNames,
  kTensors,
  kMixedDepths,
  kElements
};

void note_occurrence(trace::Occurrences& occurrences, std::uint32_t step, trace::Ref site);
// False, with a notice, if its parameters do not fit into the trace.
bool make_room_for_model(trace::Writer& writer, std::size_t parameters, const Value& names);
std::size_t count_parameters(const Buckets& buckets);
// Equal on all replicas, if each calls it once for each model.
std::uint64_t identify_model(const Value& description);

// The Reducer's own mutex, and the order of forward and backward, keep the calls to one Replica apart.
class Replica {
 public:
  // `description` is the adapter's, or empty.
  Replica(trace::Writer& writer, Adapter& adapter, std::int64_t adapter_key, std::uint64_t identity,
          const Value& description, const Buckets& buckets);

  // From within the wrapper's constructor.
  void record_source() const;
  void set_layout(const Buckets& buckets);
  void set_static_graph() { model_.static_graph = 1; }
  void reset();
  // Another wrapper has some of the same parameters, so each one's hooks also run in the other's backward.
  void share_parameters() { shares_parameters_ = true; }
  bool expects_shared_gradients() const;
  void disown_shared_gradients();

  void expect_synchronized_forward() { next_forward_synchronizes_ = true; }
  void begin_forward(trace::Ref site);
  void forward_refused();
  void end_forward();
  void note_use(WatchedParameter& parameter, bool in_backward, AccumulatorLookup* real);

  void note_gradient_hook(std::size_t parameter, trace::Mark mark);
  // Returns whether it was marked before in this round.
  bool mark_ready(std::size_t parameter, trace::Mark mark);
  void open_backward_shortcut(const void* reducer, trace::Mark mark, ReducerHook* real_marking) const;
  void note_marked_twice(std::size_t parameter, trace::Mark mark);
  void note_refused_gradient(std::size_t parameter, trace::Mark mark);
  CallPurpose launch_bucket();
  void finish_round();
  void end_backward(const Caller& caller, bool raised, bool restricted_inputs);
  void begin_optimizer_step();

  CallPurpose purpose(trace::Purpose purpose) const;
  trace::Writer& writer() const { return writer_; }
  trace::Ref ref() const { return writer_.ref_of(&model_); }
  bool is_round_open() const;
  bool is_past_first_backward() const { return backward_calls_ > 0; }
  std::size_t parameter_count() const { return parameters_.size(); }
  trace::ParameterEntry& parameter(std::size_t index) const { return parameters_[index]; }

 private:
  // DDP cannot go on after a fault unless it is reset, and the trace keeps the picture of the first.
  bool is_frozen() const { return model_.round.abandoned != 0 || model_.round.marked_twice != 0; }
  void set_state(trace::RoundState state);
  void note_unreduced_backward(trace::Ref site);
  void check_for_update();
  void note_update();
  void review_unfinished_round();
  bool was_skipped(std::uint32_t parameter) const;
  trace::Ref record_review(const Value& answer, bool finished);

  trace::Writer& writer_;
  Adapter& adapter_;
  std::int64_t adapter_key_;
  std::span<trace::ParameterEntry> parameters_;
  trace::ModelEntry& model_;
  std::size_t bucket_count_ = 0;
  trace::Ref forward_site_ = 0;
  std::uint32_t first_step_of_loss_ = 0;  // several forwards may share one backward
  bool next_forward_synchronizes_ = false;
  bool in_forward_ = false;
  bool under_no_sync_ = false;                          // the latest forward was
  bool has_unreduced_gradient_ = false;                 // from the backward that is running
  std::optional<std::int64_t> updates_when_unreduced_;  // until the gradients of such a backward are reduced
  trace::Ref unreduced_site_ = 0;
  bool shares_parameters_ = false;
  bool in_this_backward_ = false;
  bool ready_before_hook_ = false;
  unsigned backward_calls_ = 0;
  bool adapter_wants_review_ = false;
  unsigned reviews_left_ = 64;  // bounds the table space and the time that they take
  std::unordered_map<std::uint64_t, trace::Ref> reviews_by_gaps_;
};

}  // namespace whyhang::interpose
