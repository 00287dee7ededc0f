// Names what the object files on this machine hold.
#pragma once

#include <string>
#include <vector>

#include "analyzer/model/job.h"

namespace whyhang {

// "poll (libc.so.6)", "train (main.cpp:41)", or "libc.so.6+0x1234" for a file that is missing, stripped or has changed.
std::vector<std::string> name_native_frames(const Stack& stack, const Job& job);

// The line of an address in an object file that has not changed since the job started. Failing that, the site's file is
// "program+0x1234".
const Site* find_native_site(std::string_view object, std::uint64_t address, std::uint64_t started_unix_time_ns,
                             Job& job);

// The C++ name of a function or a kernel. Any other symbol stays as it is.
std::string demangle(const std::string& symbol);

}  // namespace whyhang
