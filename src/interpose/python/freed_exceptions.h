// Before 3.12, Python tells only a trace function of an exception, and that slows every call. But one that was caught
// is freed at the end of its `except` block, with its traceback still attached.
#pragma once

namespace whyhang::interpose {

// Wraps the destructors of the built-in errors, through which those of all derived classes go. With the GIL held.
void observe_freed_exceptions(void (*observer)(const char* exception));

}  // namespace whyhang::interpose
