// A process that drives several devices can wait for itself.
#pragma once

#include <optional>
#include <vector>

#include "analyzer/match/root.h"

namespace whyhang {

struct OwnDevices {
  const Participant* waiter;
  std::vector<const Member*> called;
  std::vector<const Member*> idle;
  bool is_ungrouped;  // one thread serves them all, and has blocked before making the next one's call
};

// For a call that only lacks members in processes that have made it for another device.
std::optional<OwnDevices> find_own_devices(const Root& root);

}  // namespace whyhang
