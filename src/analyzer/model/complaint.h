// A fault that PyTorch, the launcher or NCCL named in its own words, where no trace shows the state behind it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "analyzer/model/ranks.h"
#include "analyzer/model/site.h"

namespace whyhang {

enum class ComplaintKind : std::uint8_t {
  model_mismatch,
  ready_twice,
  unused_parameters,
  raised,        // an exception that nothing caught
  killed,        // by a signal that the launcher did not send
  unreachable,   // NCCL's RAS network has given it up
  unresponsive,  // did not answer ncclras
};

struct Complaint {
  ComplaintKind kind{};
  std::optional<GlobalRank> rank;  // ncclras may name only the process
  std::string host;
  std::uint32_t pid = 0;
  std::string text;  // the exception's type, the signal, or the number of parameters
  std::vector<std::string> parameters;
  const Site* site = nullptr;
};

}  // namespace whyhang
