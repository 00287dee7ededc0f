// A fault that PyTorch, the launcher or NCCL named in its own words, where no trace shows the state behind it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/ranks.h"
#include "analyzer/model/site.h"

namespace whyhang {

enum class ReportedFaultKind : std::uint8_t {
  model_mismatch,
  ready_twice,
  unused_parameters,
  raised,             // an exception that nothing caught
  device_error,       // that the watchdog met
  killed,             // by a signal that the launcher did not send
  unreachable,        // NCCL's RAS network has given it up
  unresponsive,       // did not answer ncclras
  other_collectives,  // than its peers, by ncclras's counts
};

struct ReportedFault {
  ReportedFaultKind kind{};
  std::optional<GlobalRank> rank;  // ncclras may name only the process
  std::string host;
  std::uint32_t pid = 0;
  std::string
      text;  // the exception's type, the signal, the number of parameters, or the collectives that it has more of
  std::string message;  // the start of an error's, as the job wrote it
  std::vector<std::string> parameters;
  const Site* site = nullptr;
  bool may_follow = false;   // from another rank's fault
  bool is_majority = false;  // it is listed only to show what the others differ from
};

}  // namespace whyhang
