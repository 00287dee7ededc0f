// Joining others in a new group or communicator, which blocks until they come.
#pragma once

#include "interpose/calls/threads.h"

namespace whyhang::interpose {

// Records the attempt and shows it as a wait until the end of the scope, by when it has failed unless it is concluded.
class ScopedCreation {
 public:
  // Fills in the site, the thread and, where the call came through torch.distributed, the function.
  ScopedCreation(trace::Writer& writer, trace::CreationEntry entry, trace::Wait wait = {});
  ScopedCreation(const ScopedCreation&) = delete;
  ScopedCreation& operator=(const ScopedCreation&) = delete;
  ~ScopedCreation();

  trace::CreationEntry& entry() const { return entry_; }
  void set_group(trace::Ref group) { trace::store(entry_.group, group); }
  void set_key(std::uint64_t key);
  void conclude(trace::Progress outcome);

 private:
  trace::CreationEntry& entry_;
  ScopedWait wait_;
};

// For one that has turned out not to happen. The next with its key takes its place.
void reject_creation(trace::CreationEntry& entry);

}  // namespace whyhang::interpose
