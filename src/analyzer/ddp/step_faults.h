// Ranks that have parted because they have reduced a DDP model's gradients a different number of times. Equal buckets
// pair whatever step they are of, so this shows only where one side stops stepping, which may be long afterwards.
#pragma once

#include <optional>

#include "analyzer/match/odd_ranks.h"

namespace whyhang {

enum class StepFaultKind : std::uint8_t { backward_skipped, no_sync, bypassed, uneven };

// A rank's account of the model, up to its call at the root.
struct Stepping {
  const Participant* participant;
  const Replica* replica;
  std::uint32_t steps;
  Occurrences unreduced;  // of the fault's kind
};

struct StepFault {
  StepFaultKind kind{};
  Blame blame;
  std::vector<Stepping> stepping;  // still in a step of the model
  std::vector<Stepping> elsewhere;
  bool is_certain = true;  // if not, those elsewhere may as well be making a call of their own between two steps
};

std::optional<StepFault> find_step_fault(const Root& root);

}  // namespace whyhang
