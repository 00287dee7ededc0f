// A job in which no rank waits in a call, and yet none does any work.
#pragma once

#include <optional>
#include <span>

#include "analyzer/match/root.h"

namespace whyhang {

// The ranks of a standstill, by what they can tell of its cause.
struct Standstill {
  const Job* job = nullptr;
  Participants blocked;  // by something of their own, by each other, or by nothing that is known
  Participants behind;   // wait for what one of those holds or could do
  Participants ended;
  bool is_cycle = false;  // each of the blocked holds what another of them waits for
};

// None until every job of the command has ended or stood still for the timeout.
std::optional<Standstill> find_standstill(const Job& job, std::span<const Job> jobs, Seconds timeout);

// Of the thread that the process stands still in. Null if there is none.
const Stack* leading_stack_of(const Process& process);
bool is_at_its_exit(const Process& process);
// Whether the holder has the lock, or the other end of the pipe, that this stack of the waiter's waits for.
bool holds_what_it_awaits(const Process& holder, const Process& waiter, const Stack& stack);

}  // namespace whyhang
