// A process that uses many tags counts most of them together, and its peer need not count the same ones together.
#pragma once

#include "analyzer/model/job.h"

namespace whyhang {

// Gives each tag in the history of a shared channel a channel of its own, numbered as the peer's is. Where the traces
// do not allow that, the channels concerned say so in their `pairing`.
void split_shared_channels(Job& job);

}  // namespace whyhang
