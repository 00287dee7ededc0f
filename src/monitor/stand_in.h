// A trace folder whose server is down blocks whoever reads it. The job must get its signals and its exit all the same.
#pragma once

#include <thread>

#include "monitor/launch/process_tree.h"

namespace whyhang {

// If it lasts more than a moment, it tends the tree in its owner's place, which must leave the tree alone meanwhile. If
// it outlasts the command by a minute, it ends this process with what `exit_like` makes of the command's status.
class StandIn {
 public:
  StandIn(ProcessTree& tree, int (*exit_like)(int status));

 private:
  std::jthread thread_;
};

}  // namespace whyhang
