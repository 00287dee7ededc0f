// How NCCL's launches on a GPU can hold each other up.
#pragma once

#include <optional>
#include <vector>

#include "analyzer/match/root.h"

namespace whyhang {

// A cycle among collectives that have all finished. Each caller is at the first call that it launched out of turn.
std::optional<Root> find_opposite_orders(const Job& job);

// `stuck` stand in running calls from which nobody is missing. The root is a cycle of launches in opposite orders, or
// else the devices that are stuck in kernels of their own.
std::optional<Root> find_unstarted_launches(const Job& job, const Participants& stuck);

struct OwnDevices {
  const Participant* waiter;
  std::vector<const Member*> called;
  std::vector<const Member*> idle;
  bool is_ungrouped;  // one thread serves them all, and has blocked before making the next one's call
};

// For a call that only lacks members in processes that have made it for another device.
std::optional<OwnDevices> find_own_devices(const Root& root);

}  // namespace whyhang
