// Tells a project that is installed under site-packages from the libraries beside it, by how the process was started.
#pragma once

#include <string_view>

#include "interpose/python/frames.h"
#include "trace/frame_origin.h"

namespace whyhang::interpose {

// As trace::kind_of_file, but a file of the project's is the user's.
trace::FrameKind kind_in_this_job(std::string_view file);

// Looks at the calling thread's stack, where the process imports PyTorch or forms a group.
void find_own_packages();
// For each function at first sight. The user's own code may show that a package was only its launcher.
void reconsider_own_packages(const PythonLine& place);

}  // namespace whyhang::interpose
