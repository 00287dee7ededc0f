// DDP's advice in the terms of the framework that wrapped the model, whose user never calls DDP.
#pragma once

#include <string_view>

#include "analyzer/model/replica.h"

namespace whyhang {

struct FrameworkTerms {
  std::string_view find_unused;  // after "pass"
  std::string_view stop_finding_unused;
  std::string_view wrapping;         // after "before"
  std::string_view own_collectives;  // advice where its loop makes different calls on different ranks
  std::string_view wrapper = "DDP";
  std::string_view freezing = "call requires_grad_(False) on";
  std::string_view no_grad = "torch.no_grad()";
  bool has_join = true;
};

constexpr FrameworkTerms terms_of(trace::Framework framework) {
  constexpr std::string_view kPlainStrategy = "drop find_unused_parameters from the strategy";
  constexpr std::string_view kOnLogging =
      "call self.log(..., sync_dist=True) on every rank or on none; under is_global_zero, pass rank_zero_only=True "
      "instead";
  switch (framework) {
    case trace::Framework::accelerate:
      return {"kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)] to Accelerator",
              "drop find_unused_parameters=True from DistributedDataParallelKwargs", "accelerator.prepare()"};
    case trace::Framework::trainer:
      return {"ddp_find_unused_parameters=True to TrainingArguments",
              "pass ddp_find_unused_parameters=False to TrainingArguments", "trainer.train()",
              "train, evaluate and save at the same steps on every rank: look for a callback that decides by rank"};
    case trace::Framework::lightning:
      return {"strategy=\"ddp_find_unused_parameters_true\" to Trainer", kPlainStrategy, "trainer.fit()", kOnLogging};
    case trace::Framework::lightning_spawn:
      return {"strategy=\"ddp_spawn_find_unused_parameters_true\" to Trainer", kPlainStrategy, "trainer.fit()",
              kOnLogging};
    case trace::Framework::lightning_fork:
      return {"strategy=\"ddp_fork_find_unused_parameters_true\" to Trainer", kPlainStrategy, "trainer.fit()",
              kOnLogging};
    case trace::Framework::paddle:
      return {.find_unused = "find_unused_parameters=True to paddle.DataParallel",
              .stop_finding_unused = "drop find_unused_parameters=True",
              .wrapping = "wrapping the model in paddle.DataParallel",
              .wrapper = "DataParallel",
              .freezing = "set stop_gradient = True on",
              .no_grad = "paddle.no_grad()",
              .has_join = false};
    default: return {"find_unused_parameters=True", "drop find_unused_parameters=True", "wrapping the model in DDP"};
  }
}

inline FrameworkTerms terms_of(const Replica& replica) { return terms_of(replica.source.framework); }

}  // namespace whyhang
