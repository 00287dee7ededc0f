// The links on which the network, and not a GPU, holds a transfer up.
#pragma once

#include <set>
#include <vector>

#include "analyzer/model/job.h"

namespace whyhang {

struct StalledLink {
  const Process* sender = nullptr;
  const Process* receiver = nullptr;
  std::set<unsigned> channels;
};

// By sender and receiver.
std::vector<StalledLink> find_stalled_links(const Job& job);

}  // namespace whyhang
