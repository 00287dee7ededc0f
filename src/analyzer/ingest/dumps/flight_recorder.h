// PyTorch's Flight Recorder dumps, of versions 2.x.
#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "analyzer/ingest/common/observation.h"
#include "analyzer/ingest/io/document.h"

namespace whyhang {

// Parses each distinct list of ranks once, for any thread.
class RankLists {
 public:
  // Of "[0, 1, 2]". Null for an empty list.
  RankList parse(std::string_view text);

 private:
  std::mutex mutex_;
  std::map<std::string, RankList, std::less<>> lists_;
};

// None if the document is something else. A dump does not hold its rank. Throws InputError.
std::optional<Observation> read_flight_recorder(const Document& document, Value root, RankLists& rank_lists);

}  // namespace whyhang
