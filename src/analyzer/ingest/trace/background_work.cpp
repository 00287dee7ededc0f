// Not every open call holds a process up. A thread may listen for a message that never comes, and a program may catch
// the error of a call and go on.
#include <sys/syscall.h>

#include <algorithm>
#include <limits>
#include <ranges>

#include "analyzer/ingest/trace/communicators.h"
#include "analyzer/model/parallel.h"

namespace whyhang {
namespace {

// Null where other threads do all the communicating, as in one of Ray's actors.
const Thread* communicating_main_thread(const Process& process) {
  const auto main = std::ranges::find(process.threads, process.pid, &Thread::id);
  if (main == process.threads.end()) return nullptr;
  const auto is_used = [&](const Member& member) { return member.is_used_by(main->slot); };
  const bool has_made_a_group = std::ranges::count(process.creations, main->slot, &Creation::thread) != 0;
  return has_made_a_group || std::ranges::any_of(process.members, is_used) ? &*main : nullptr;
}

Seconds time_without_calls(const Process& process, const Thread* main) {
  if (main != nullptr && main->wait) return main->wait->duration;
  const auto latest_first = std::views::reverse(process.calls);
  const auto last_call = std::ranges::find_if(latest_first, [](const Call& call) { return !call.in_background; });
  return last_call != latest_first.end() ? last_call->age : std::numeric_limits<Seconds>::infinity();
}

const Stack* python_stack_of(const Thread* thread) {
  return thread != nullptr && !thread->wait && thread->stack && thread->stack->site != nullptr ? &*thread->stack
                                                                                               : nullptr;
}

Seconds time_still(const Process& process, const Thread* main) {
  const Seconds quiet = time_without_calls(process, main);
  const Stack* stack = python_stack_of(main);
  return stack != nullptr ? std::min(quiet, stack->same_line_for) : quiet;
}

// For how long the process may have depended on a background thread. One that is in a reduction or the like works for
// it, whatever the main thread polls. One that has only ever listened matters once the main thread joins it.
Seconds time_needed(const Process& process, const Thread& main, const Thread& thread) {
  const auto is_own = [&](const Call& call) { return call.thread == thread.slot; };
  const auto listens = [](const Call& call) {
    return call.signature.operation == trace::Operation::recv ||
           call.signature.operation == trace::Operation::broadcast;
  };
  auto latest_first = process.calls | std::views::reverse | std::views::filter(is_own);
  if (latest_first.empty()) return process.still_for;
  if (!listens(latest_first.front())) return time_without_calls(process, &main);
  const Stack* stack = python_stack_of(&main);
  const bool has_other_work =
      stack != nullptr && (stack->is_busy || stack->system_call.value_or(SYS_futex) != SYS_futex);
  return has_other_work && std::ranges::all_of(latest_first, listens) ? 0 : process.still_for;
}

// A listener's call fails when its peer leaves. If that one has left in good order, so may this process.
bool has_peer_that_ended_well(const Member* member) {
  return member != nullptr && std::ranges::any_of(member->communicator->members,
                                                  [](const Member* peer) { return peer->process->ended_well(); });
}

// What a program does within its `except` block may be only its cleaning up.
void note_given_up_calls(Process& process) {
  bool has_gone_on = false;
  for (Call& call : std::views::reverse(process.calls)) {
    if (call.progress == trace::Progress::pending) call.was_given_up = call.in_background && process.ended_well();
    if (call.progress == trace::Progress::failed) {
      call.was_given_up = has_gone_on || (process.ended_well() && call.purpose == trace::Purpose::unknown) ||
                          (call.in_background && process.has_ended() && has_peer_that_ended_well(call.member));
    }
    has_gone_on =
        has_gone_on || (call.progress == trace::Progress::finished && !call.in_handler && !call.in_background);
  }
}

// The library forgets a failed wait at the next one that succeeds, but a call that is over at once has no wait.
bool has_got_over_its_failure(const Process& process, const Thread& thread) {
  return thread.wait && thread.wait->failed && std::ranges::any_of(process.calls, [&](const Call& call) {
           return call.thread == thread.slot && call.progress == trace::Progress::finished && !call.in_handler &&
                  call.age < thread.wait->duration;
         });
}

}  // namespace

void note_background_work(Job& job) {
  for_each_rank(job.processes.size(), [&](std::size_t index) {
    Process& process = job.processes[index];
    const Thread* main = communicating_main_thread(process);
    for (Call& call : process.calls) call.in_background = main != nullptr && call.thread != main->slot;
    process.still_for = time_still(process, main);
    note_given_up_calls(process);
    for (Thread& thread : process.threads) {
      if (has_got_over_its_failure(process, thread)) thread.wait.reset();
      if (main == nullptr || &thread == main || !thread.wait) continue;
      thread.wait->in_background = true;
      thread.wait->duration = std::min(thread.wait->duration, time_needed(process, *main, thread));
      if (thread.wait->failed && has_peer_that_ended_well(thread.wait->member)) thread.wait.reset();
    }
  });
}

}  // namespace whyhang
