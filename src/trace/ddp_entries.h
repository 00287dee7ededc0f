// Table entries about DistributedDataParallel, and about the other wrappers of a model.
//
// A *step* is a forward with gradients enabled, counted from zero. A *round* begins when such a forward ends outside
// no_sync, and lasts until DDP has reduced every bucket. Rounds count from one, and a parameter stores the number of
// the round in which something last happened to it, so that nothing is cleared between steps.
#pragma once

#include <cstdint>

#include "trace/format.h"

namespace whyhang::trace {

enum class RoundState : std::uint8_t {
  none,
  awaiting_backward,
  in_backward,
  short_of_gradients,  // backward returned and the reduction is unfinished; a second backward may still finish it
  backward_raised,
  reducing,  // every bucket is launched
  finished,
};

// What made DDP mark a parameter ready.
enum class Mark : std::uint8_t {
  unknown,
  gradient,
  nested_gradient,  // in a backward within the backward, as a re-entrant checkpoint runs it
  later_gradient,   // in a later backward call than the round's first
  presumed_unused,  // by find_unused_parameters or static_graph
};

struct Round {
  std::uint32_t number;
  std::uint32_t step;
  Ref forward_site;
  Ref backward_site;
  std::uint32_t launched_buckets;  // DDP launches them in order
  Ref review;                      // of this round's outputs, made when backward left it unfinished
  std::uint32_t marked_twice;      // parameter index + 1
  Mark second_mark;
  RoundState state;
  std::uint8_t abandoned;          // the next forward raised; the round and the parameters stay as they were then
  std::uint8_t restricted_inputs;  // backward(inputs=...)
};

// The steps at which something unusual happened.
struct Occurrences {
  std::uint32_t count;
  std::uint32_t first_step;
  Ref first_site;
  std::uint32_t latest_step;
  Ref latest_site;
};

enum class Wrapper : std::uint8_t { ddp, fsdp, fsdp2, deepspeed, megatron, python_reducer };

struct ModelEntry {
  static constexpr EntryKind kKind = EntryKind::model;
  std::uint64_t identity;  // equal on all replicas
  Ref name;                // the class of the wrapped module
  Ref site;
  Ref parameters;
  Ref layout;        // the current one
  Ref communicator;  // on which buckets were last launched
  std::uint32_t replicas;
  std::uint32_t steps;
  std::uint32_t finished_rounds;
  std::uint32_t split_rounds;  // those that took more than one backward call to finish
  Occurrences no_sync;
  Occurrences without_backward;  // rounds that the next forward replaced before any gradient came
  Round round;                   // the latest
  std::uint8_t find_unused_parameters;
  std::uint8_t static_graph;
  Wrapper wrapper;
  alignas(8) Occurrences bypassed;  // backward calls that brought gradients with no forward of the wrapper before them
  Occurrences applied_unreduced;    // the parameters changed before such gradients, or those of no_sync, were reduced
  std::uint64_t elements;
  Ref world;
};

// What wrapped a model in DDP on the user's behalf.
enum class Framework : std::uint8_t {
  unknown,
  none,
  accelerate,
  trainer,  // Hugging Face's
  lightning,
  lightning_spawn,
  lightning_fork,
  paddle,
};

// The user's own code for a model. What a library wrote has no site here.
struct SourceEntry {
  static constexpr EntryKind kKind = EntryKind::source;
  Ref model;
  Ref forward;  // the first line of the function that DDP's forward runs
  Ref loss;     // and of the one that computes the loss, where the framework calls backward
  Ref definitions;
  Framework framework;
};

// The line of an __init__ that creates a module or a parameter.
struct DefinitionEntry {
  static constexpr EntryKind kKind = EntryKind::definitions;
  Ref name;
  Ref site;
};

struct ShapeEntry {
  static constexpr EntryKind kKind = EntryKind::shapes;
  Ref name;
  Ref shape;  // text: "float32[4, 16]"
};

// The parameters that a rank handed to DDP, from before DDP compares them with the other ranks'.
struct WrappingEntry {
  static constexpr EntryKind kKind = EntryKind::wrapping;
  std::uint64_t identity;  // equal on all replicas
  std::uint64_t order;     // how many records came before it
  Ref site;
  Ref shapes;
  std::uint32_t replicas;
  Ref world;
};

// A module that makes a call, or whose parameters FSDP gathers together.
struct ModuleEntry {
  static constexpr EntryKind kKind = EntryKind::module;
  Ref name;   // may be set a moment after the first call
  Ref model;  // of FSDP2, in whose layout it is this bucket
  std::uint32_t bucket;
};

// Bits, as of the latest review.
enum ParameterFacts : std::uint8_t {
  kFrozen = 1,           // requires_grad was turned off after DDP had wrapped it
  kReplaced = 2,         // the model holds it no longer
  kBypassesOutputs = 4,  // the loss reaches it, and no output that DDP can see does
  kReturned = 8,         // forward has returned the parameter itself
};

struct ParameterEntry {
  static constexpr EntryKind kKind = EntryKind::parameters;
  Ref name;
  Ref use_site;                   // where a forward first computed with it
  Ref outside_use_site;           // where something first computed with it between forward and backward
  Ref nested_use_site;            // where a backward first computed with it again, as a checkpoint does
  std::uint32_t used_until_step;  // the step of its latest use in a forward, + 1
  std::uint32_t first_hook_round;
  std::uint32_t hook_round;  // its gradient hook ran, perhaps with no gradient
  std::uint32_t ready_round;
  Mark mark;  // the first in `ready_round`
  std::uint8_t use_is_watched;
  std::uint8_t starved;  // it hangs off an output that was left out, and has had no gradient since the start
  std::uint8_t facts;
  std::uint8_t had_nested_gradient;  // in any round
  std::uint8_t mixed_depth;  // how many of the modules around it, from the outermost, also hold parameters DDP ignores
};

struct LayoutEntry {
  static constexpr EntryKind kKind = EntryKind::layout;
  Ref model;
  std::uint32_t first_step;
  Ref bucket_sizes;  // numbers: parameters in each bucket
  Ref parameters;    // numbers: parameter indices, bucket after bucket
};

enum class OutputUse : std::uint8_t { unknown, in_loss, left_out };

// A tensor that forward returned and that requires a gradient.
struct OutputEntry {
  static constexpr EntryKind kKind = EntryKind::outputs;
  Ref path;        // output["preds"][0].mean
  Ref hidden_in;   // the type of the object around it that DDP does not look into
  Ref sealed_in;   // the type of the object around it that is no pytree, so that DDP cannot notice it being left out
  Ref parameters;  // numbers: of a hidden output, all behind it; of one left out, those that the loss lacks otherwise
  OutputUse use;
};

// Which outputs the loss of one step used.
struct ReviewEntry {
  static constexpr EntryKind kKind = EntryKind::review;
  Ref model;
  Ref outputs;
  std::uint32_t step;
  Ref forward_site;
  Ref backward_site;
};

static_assert(sizeof(ModelEntry) == 176 && sizeof(ParameterEntry) == 40 && sizeof(LayoutEntry) == 16 &&
              sizeof(OutputEntry) == 20 && sizeof(ReviewEntry) == 20 && sizeof(SourceEntry) == 20);

}  // namespace whyhang::trace
