// Steps at which DDP could not finish its reduction, through a fault of the rank's own.
#pragma once

#include <vector>

#include "analyzer/match/root.h"

namespace whyhang {

// The replicas of one model, by rank, as far as their histories were read.
using Model = std::vector<const Replica*>;
std::vector<Model> find_models(const Job& job);

struct DdpFault {
  Model model;
  Model faulty;  // those that failed at `step`, the earliest at which any did
  std::uint32_t step = 0;
  std::vector<const Root*> consequences;
  Ranks undecided;  // had not got to the end of that step's backward
};

std::vector<DdpFault> find_ddp_faults(const std::vector<Model>& models, const std::vector<Root>& roots,
                                      Seconds timeout);

}  // namespace whyhang
