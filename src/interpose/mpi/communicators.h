// MPI_COMM_WORLD and the communicators that are made from it. Calls on any other are not matched.
#pragma once

#include "interpose/calls/host_calls.h"
#include "interpose/mpi/library.h"

namespace whyhang::interpose::mpi {

// It is closed when the job has freed it and its last call has ended.
class Communicator {
 public:
  // With a reference for the caller to release. Null if it is not recorded.
  static Communicator* find(Word handle);
  // `identity` is equal on its members.
  static void adopt(trace::Writer& writer, Word handle, trace::CommunicatorEntry entry);

  void release(trace::Writer& writer);
  trace::CommunicatorEntry& entry() const { return entry_; }

 private:
  explicit Communicator(trace::CommunicatorEntry& entry) : entry_(entry) {}

  trace::CommunicatorEntry& entry_;
  std::uint32_t references_ = 1;
};

void adopt_world(trace::Writer& writer, int rank, int size, trace::Ref site);
// For the communicator that collective `index` of the parent has returned.
void adopt_child(trace::Writer& writer, const RedirectedCall& call, const Communicator& parent, std::uint64_t index);

void create_from_group(trace::Writer& writer, RedirectedCall& call);
void free_communicator(trace::Writer& writer, RedirectedCall& call);
void finalize(trace::Writer& writer, RedirectedCall& call);
// For a function that may wait for other ranks, and has no recorded counterpart.
void wait_unmatched(trace::Writer& writer, RedirectedCall& call);

}  // namespace whyhang::interpose::mpi
