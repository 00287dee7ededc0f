#include "analyzer/match/standstill.h"

#include <sys/syscall.h>

#include <algorithm>
#include <map>

#include "analyzer/match/graph.h"

namespace whyhang {
namespace {

// A line that is printed now and then may tell of slow work as well as of polling.
constexpr double kPatienceWithALog = 4;

bool has_left(const Process& process) {
  if (process.is_attached()) return process.has_ended();  // how is not known
  return process.ended_well() && (!process.is_exiting || process.activity.stage != trace::ExitStage::of_process);
}

// A Python process that runs none of the user's code is a worker between tasks, such as one of Ray's actors.
bool stands_still(const Process& process, Seconds timeout) {
  const Activity& activity = process.activity;
  if (activity.still_for < timeout && activity.idle_for < kPatienceWithALog * timeout) return false;
  const auto is_in_a_call = [](const Thread& thread) { return thread.wait && !thread.wait->in_background; };
  const auto is_native = [](const Frame& frame) { return frame.kind == trace::FrameKind::native; };
  const Stack* stack = leading_stack_of(process);
  return activity.idle_for > 0 && process.life != Life::unrecorded && process.life != Life::stopped &&
         std::ranges::none_of(process.threads, is_in_a_call) &&
         (stack == nullptr
              ? process.is_summary
              : stack->runs_users_code() || is_at_its_exit(process) || std::ranges::all_of(stack->frames, is_native));
}

// How likely it is to wait for another rank, as in a barrier that the program has made of a store or of files.
int dependence_of(const Participant& participant) {
  const Stack& stack = *leading_stack_of(*participant.process);
  if (stack.awaited == trace::Resource::store_key) return 2;
  const std::uint32_t call = stack.system_call.value_or(SYS_nanosleep);
  const bool sleeps = call == SYS_nanosleep || call == SYS_clock_nanosleep ||
                      (call == SYS_pselect6 && stack.awaited == trace::Resource::unknown);
  return sleeps && !is_at_its_exit(*participant.process) ? 1 : 0;
}

std::vector<Node> link_waiters_to_holders(const Participants& still) {
  std::map<std::pair<std::string_view, std::uint32_t>, NodeId> by_process;
  for (NodeId node = 0; node < still.size(); ++node)
    by_process[{still[node].process->host, still[node].process->pid}] = node;
  std::vector<Node> graph(still.size());
  for (NodeId node = 0; node < still.size(); ++node) {
    const Process& waiter = *still[node].process;
    const Stack& stack = *leading_stack_of(waiter);
    const auto holder = by_process.find({waiter.host, stack.holder});
    if (holder != by_process.end() && holds_what_it_awaits(*still[holder->second].process, waiter, stack))
      graph[node].edges = {holder->second};
  }
  return graph;
}

}  // namespace

const Stack* leading_stack_of(const Process& process) {
  std::vector<const Stack*> stacks;
  for (const Thread& thread : process.threads) {
    if (thread.stack) stacks.push_back(&*thread.stack);
  }
  for (const Stack& stack : process.other_threads) {
    if (stack.task == process.pid || stack.runs_users_code()) stacks.push_back(&stack);
  }
  const auto weight = [&](const Stack* stack) {
    const bool is_main = stack->task == process.pid;
    return std::pair(stack->runs_users_code() || (is_main && is_at_its_exit(process)), is_main);
  };
  return stacks.empty() ? nullptr : std::ranges::max(stacks, {}, weight);
}

// A pool of threads is joined before Python's exit is noted.
bool is_at_its_exit(const Process& process) {
  const auto joins_threads = [](const Frame& frame) {
    return frame.function == "_shutdown" && frame.file.ends_with("/threading.py");
  };
  return process.activity.stage != trace::ExitStage::none ||
         std::ranges::any_of(process.threads, [&](const Thread& thread) {
           return thread.stack && std::ranges::any_of(thread.stack->frames, joins_threads);
         });
}

bool holds_what_it_awaits(const Process& holder, const Process& waiter, const Stack& stack) {
  return &holder != &waiter && stack.holder != 0 && stack.holder == holder.pid && holder.host == waiter.host;
}

std::optional<Standstill> find_standstill(const Job& job, std::span<const Job> jobs, Seconds timeout) {
  Standstill standstill{&job};
  Participants still;
  for (const Process& process : job.processes) {
    if (!has_left(process) && !stands_still(process, timeout)) return std::nullopt;
    if (has_left(process) || !process.is_summary) (has_left(process) ? standstill.ended : still).push_back({&process});
  }
  const auto is_at_rest = [&](const Job& other) {
    return std::ranges::all_of(
        other.processes, [&](const Process& process) { return process.has_ended() || stands_still(process, timeout); });
  };
  // Ranks without a trace may be at work on what these wait for.
  if (still.empty() || std::ssize(job.processes) < job.world_size || !std::ranges::all_of(jobs, is_at_rest))
    return std::nullopt;

  std::vector<int> dependence(still.size(), std::numeric_limits<int>::max());
  for (const std::vector<NodeId>& sink : find_sinks(link_waiters_to_holders(still))) {
    standstill.is_cycle = standstill.is_cycle || sink.size() > 1;
    for (const NodeId node : sink) dependence[node] = sink.size() > 1 ? -1 : dependence_of(still[node]);
  }
  const int least = std::ranges::min(dependence);
  for (NodeId node = 0; node < still.size(); ++node)
    (dependence[node] == least ? standstill.blocked : standstill.behind).push_back(still[node]);
  return standstill;
}

}  // namespace whyhang
