// Which unfinished NCCL launches each stream and event comes after. It is a vector clock over timelines that forgets
// what has finished, so it stays a few entries long. A launch stands for all that it came after, which its own record
// names.
#pragma once

#include <span>

#include "interpose/cuda/timeline.h"

namespace whyhang::interpose::cuda {

// For the timelines of one batch, whose markers have been counted.
void note_launch(std::span<Timeline* const> timelines);
// A job goes through many events, so an event's entry is seldom in the cache. It can load during the real call.
void expect_event_record(CUevent event);
void note_event_record(CUevent event, CUstream stream);
void note_stream_wait(CUstream stream, CUevent event);
void forget_event(CUevent event);
void forget_stream(CUstream stream);

// The job's CUDA runtime is not linked statically, so its calls are seen.
void note_runtime_call();
bool is_runtime_seen();
void note_stream_in_use(CUstream stream);
// Whether these are all the launches that a stream comes after.
bool is_complete(const trace::Dependencies& dependencies);

trace::Dependencies behind_timeline(const Timeline& timeline);
trace::Dependencies behind_stream(CUstream stream);
trace::Dependencies behind_event(CUevent event);
trace::Dependencies behind_current_device();

}  // namespace whyhang::interpose::cuda
