// Ranks are read one after another, so only what two reads agree on is sure to have been true of all at once.
#pragma once

#include <chrono>
#include <string>

#include "analyzer/model/finding.h"

namespace whyhang {

// Equal for two findings that tell the same story.
std::string gist_of(const Finding& finding);

class Agreement {
 public:
  // Takes each read in turn. True if it begins with an error that more waiting would not change.
  bool confirms(const Diagnosis& diagnosis);
  // Whether the latest read began with an error, confirmed or not.
  bool has_error() const { return !gist_.empty(); }
  // For how long the reads have begun with an error.
  std::chrono::duration<double> age() const { return std::chrono::steady_clock::now() - first_seen_; }
  void forget() { gist_.clear(); }

 private:
  std::string gist_;
  std::chrono::steady_clock::time_point first_seen_;
};

}  // namespace whyhang
