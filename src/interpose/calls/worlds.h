// The worlds that this process joins. They tell the analyzer which processes are one job.
#pragma once

#include "trace/entries.h"
#include "trace/writer.h"

namespace whyhang::interpose {

// Before the process can block in joining it.
trace::Ref join_world(trace::Writer& writer, trace::WorldEntry world);
// For a communicator that is made from an id. Only in a program that has no other world is it one.
void join_world_of_communicator(trace::Writer& writer, std::uint64_t id, std::int32_t size);
// That of the latest default group, or none.
trace::Ref default_world();

// Makes an identity that differs for each time that the world's members create something with this key.
std::uint64_t nth_in_world(trace::Hash key, trace::Ref world);

}  // namespace whyhang::interpose
