// Process groups and their worlds, as torch.distributed names them while it builds a backend.
#pragma once

#include <cstdint>
#include <string_view>

#include "interpose/calls/creation.h"
#include "interpose/torch/adapter.h"
#include "trace/writer.h"

namespace whyhang::interpose::torch {

struct Group {
  trace::Ref entry;
  std::uint64_t key;  // equal on all members; zero for a backend that torch.distributed did not build
  std::int32_t rank;
  std::int32_t size;
  trace::Ref world;
};

// Told the group of the backend that this thread is building.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local ScopedCreation* creation_awaiting_group = nullptr;

// The group of the backend that this thread built last.
Group latest_group();

// The latest with that name.
Group group_named(std::string_view name);
// For a rendezvous, which comes before its group's backend. Returns the group's entry.
trace::Ref announce_main_group(trace::Writer& writer, const Value& store, std::int32_t rank, std::int32_t size);

// For a backend that could not be built. Another attempt at its world is still the same world.
void await_retry_of(const Group& group);

void construct_backend(void (*real)(void*, int, int), void* backend, int rank, int size);

}  // namespace whyhang::interpose::torch
