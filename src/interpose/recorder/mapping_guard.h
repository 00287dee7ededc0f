// A store into a mapped file is SIGBUS if someone has truncated it, or if its disk fails or finds no room after all.
// Then plain memory takes the file's place, with a header that says `gave_up`, and the store goes ahead.
#pragma once

#include <cstddef>

namespace whyhang::interpose {

// Every other SIGBUS goes where it went before. The path must last as long as the process.
void guard_mapping(void* memory, std::size_t bytes, const char* path);
bool is_mapping_lost();
// For a forked child, which may yet return through a hook that holds pointers into its parent's trace.
void abandon_mapping();

}  // namespace whyhang::interpose
