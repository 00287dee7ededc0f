// A job may close or replace any descriptor at any time. So what we open in the background is in a table of descriptors
// that the job does not share, and the trace's lock is held there. Code that runs there must not allocate: the job's
// allocator may use descriptors of its own.
#pragma once

#include <sys/types.h>

#include <span>
#include <string_view>

namespace whyhang::interpose {

// Gives the calling thread an empty table of its own, if the kernel allows it.
void leave_the_jobs_descriptors();
void close_descriptors_from(int first);

// Throws std::runtime_error.
void start_file_thread();
void stop_file_thread();

// For one caller at a time: whoever opens the trace, and from then on the heartbeat.
void on_file_thread(void (*work)(const void*), const void* argument);
template <typename Work>
void on_file_thread(const Work& work) {
  on_file_thread([](const void* argument) { (*static_cast<const Work*>(argument))(); }, &work);
}

// What the caller does now and then while the work lasts. A look at another process can block for long.
void call_while_file_thread_works(void (*meanwhile)());

// One read, there. Empty if it fails.
std::string_view read_on_file_thread(const char* path, std::span<char> buffer, off_t offset = 0);

}  // namespace whyhang::interpose
