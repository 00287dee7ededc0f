// A job may close its stderr, and its next file or socket then gets the number 2. Our words must not land in that.
#pragma once

#include <string_view>

namespace whyhang::interpose {

// Called as the trace is opened.
void remember_standard_error();
// Whether descriptor 2 is still meant for messages. It is safe in a signal handler.
bool has_standard_error();

// One line on the job's stderr.
void say(std::string_view line);

}  // namespace whyhang::interpose
