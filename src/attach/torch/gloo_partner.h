// A rank that has got through a call no longer holds its root. But it has exchanged data with a rank that still waits
// in the call, and Gloo's buffer there remembers with whom.
#pragma once

#include <vector>
#include "attach/torch/groups.h"

namespace whyhang::attach {

// Sets GroupCall::partner. `futexes` are those on which the threads of the process wait.
void find_gloo_partner(NativeObjects& native, const std::vector<Address>& futexes, std::vector<TorchGroup>& groups);

}  // namespace whyhang::attach
