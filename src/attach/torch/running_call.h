// What the innermost frames of a thread say of the call of torch.distributed that it is in.
#pragma once

#include <optional>
#include <string>
#include <vector>
#include "attach/torch/groups.h"

namespace whyhang::attach {

// A group that is being made.
struct NewGroup {
  std::string name;
  std::vector<std::uint32_t> ranks;  // none for the default group
  std::int32_t rank = -1;            // these two if they are known yet
  std::int32_t size = 0;
};

// The module of FSDP2 for which a call is made.
struct ShardedModule {
  std::string name;
  std::vector<std::string> parameters;
  std::optional<std::vector<std::uint32_t>> without_gradient;  // for a reduction
};

// Of the variables, only ranks, tags and names are read.
struct RunningCall {
  std::string function;              // such as "all_reduce"; empty outside any
  std::optional<std::size_t> group;  // among the process's
  std::optional<std::int32_t> peer;  // or the root, in that group
  std::int32_t tag = 0;
  std::optional<NewGroup> new_group;
  std::optional<ShardedModule> sharded_module;
  Address forward_of = 0;  // the DDP wrapper whose forward it is in
};

RunningCall read_running_call(Interpreter& python, const PythonFrames& frames, const std::vector<TorchGroup>& groups);
bool is_in_backward(const PythonFrames& frames);

}  // namespace whyhang::attach
