// What one call of MPI posts: a collective, a send, a receive, or a send and a receive.
#pragma once

#include <array>
#include <span>

#include "interpose/mpi/communicators.h"

namespace whyhang::interpose::mpi {

enum class Kind : std::uint8_t {
  plain,
  partial,     // a collective that may end without some members, as where they have nothing to give
  persistent,  // each start posts it again
  probe,       // it leaves the message for a receive
};

struct Request {
  // Takes over the reference to the communicator.
  static Request describe(const RedirectedCall& call, Kind kind, Communicator& communicator);

  void post(trace::Writer& writer, const Caller& caller);
  // For calls that have ended. `status` is null if it is not known.
  void conclude(trace::Writer& writer, int error, const int* status);

  std::span<const RecordedCall> open_calls() const { return std::span(calls).first(is_open ? count : 0); }
  bool has_wildcard() const;
  bool needs_status() const { return is_open && (is_cancelled || has_wildcard()); }

  Communicator* communicator = nullptr;
  const char* function = nullptr;
  std::array<trace::Signature, 2> signatures;
  std::array<std::int32_t, 2> tags{};
  std::array<RecordedCall, 2> calls{};
  std::uint8_t count = 0;  // nothing is posted for MPI_PROC_NULL
  Kind kind{};
  bool is_open = false;
  bool is_cancelled = false;  // which may have come too late
};

// For a message that a receive with a wildcard, or MPI_Improbe, has taken.
void count_taken_message(trace::Writer& writer, const Communicator& communicator, const int* status);

}  // namespace whyhang::interpose::mpi
