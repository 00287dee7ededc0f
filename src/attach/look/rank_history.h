// A rank as successive looks show it. A running job changes under the reader, so only what two looks agree on is kept.
#pragma once

#include <map>
#include <vector>
#include "attach/look/look.h"
#include "inspect/activity.h"

namespace whyhang::attach {

struct ThreadHistory {
  std::uint64_t same_stack_since_ns = 0;
  std::uint64_t asleep_since_ns = 0;  // it has not run at all since then
  bool has_moved = false;             // since the rank's last call
};

struct RankHistory {
  Pid process = 0;
  Look agreed;            // the latest look, without the calls and models that the one before had otherwise
  bool is_quiet = false;  // both had the same calls
  bool has_made_progress = false;
  std::uint64_t first_look_ns = 0;
  std::uint64_t quiet_since_ns = 0;  // as far as the looks show
  std::map<Pid, ThreadHistory> threads;
  inspect::ActivityMeter activity;
  std::vector<Look> children;

  void add(Look look);

 private:
  Look previous_;
};

}  // namespace whyhang::attach
