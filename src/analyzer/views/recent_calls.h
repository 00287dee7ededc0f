// The collectives of a group's ranks side by side: the last ones, or those around the place where they first differ.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/finding.h"
#include "analyzer/model/job.h"

namespace whyhang {

struct CallCell {
  bool is_known = false;
  std::string call;   // with its arguments, or else why there is none
  std::string place;  // "train.py:41"

  auto operator<=>(const CallCell&) const = default;
};

// Ranks with equal calls share one.
struct CallColumn {
  Ranks ranks;
  bool is_culprit = false;
  std::vector<CallCell> cells;
};

struct CallTable {
  std::string communicator;
  std::uint64_t first_index = 0;
  std::optional<std::uint64_t> divergence;
  std::vector<CallColumn> columns;  // the culprits first, then the commonest
};

// Of the few communicators that say most about `root`. Where that is null, ranks that lag have not diverged.
std::vector<CallTable> list_recent_calls(const Job& job, const Finding* root);

}  // namespace whyhang
