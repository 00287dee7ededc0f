// Names the frames of a native stack, from the object files on this machine.
#pragma once

#include <string>
#include <vector>

#include "analyzer/model/job.h"

namespace whyhang {

// "poll (libc.so.6)", "train (main.cpp:41)", or "libc.so.6+0x1234" for a file that is missing, stripped or has changed.
std::vector<std::string> name_native_frames(const Stack& stack, const Job& job);

}  // namespace whyhang
