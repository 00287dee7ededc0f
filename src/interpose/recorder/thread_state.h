#pragma once

#include <cstdint>

#include "trace/entries.h"

namespace whyhang::interpose {

// Set by DDP's hooks around the calls that DDP makes itself.
struct CallPurpose {
  trace::Purpose purpose;
  trace::Ref model;
  std::uint32_t step;
  std::uint32_t bucket;
  trace::Ref* communicator;  // receives the one that is used
};

struct ThreadState {
  trace::ThreadEntry* entry;
  bool registered;
  bool is_autograd_worker;
  unsigned backward_depth;
  CallPurpose purpose;
  const void* buffer;  // of the send or recv that is being recorded
};

[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadState thread_state{};

inline ThreadState& this_thread() { return thread_state; }

}  // namespace whyhang::interpose
