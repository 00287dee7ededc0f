// Process groups, and this process's global rank, as torch.distributed names them while it builds a backend.
#pragma once

#include <cstdint>

#include "trace/format.h"

namespace whyhang::interpose::torch {

struct Group {
  trace::Ref entry;
  std::uint64_t key;  // equal on all members; zero for a backend that torch.distributed did not build
};

// The group of the backend that this thread built last.
Group latest_group();

void construct_backend(void (*real)(void*, int, int), void* backend, int rank, int size);

}  // namespace whyhang::interpose::torch
