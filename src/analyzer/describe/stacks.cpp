// What the stacks of ranks outside any call say, for the rules that blame such ranks.

#include <fmt/format.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/match/standstill.h"
#include "analyzer/source/native_symbols.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxStacks = 4;

// Where else to look for the cause of a wait.
enum class Lead : std::uint8_t { none, threads, children };

struct Obstacle {
  std::string_view where;  // {} stands for the name of what is awaited
  std::string_view advice;
  Lead lead{};
};

struct KnownCode {
  std::string_view part_of_path;
  std::string_view function;  // empty for any
  Obstacle obstacle;
};

constexpr Obstacle kOnALock{"on a lock", "find who holds that lock; one that was held during a fork is never released",
                            Lead::threads};
constexpr Obstacle kInInputOrOutput{"in input or output", "check the file system, pipe or server that this line uses"};
constexpr Obstacle kAsleep{"in a sleep", "check that what this line waits for can happen on this rank", Lead::threads};
constexpr Obstacle kInCompiler{"in torch.compile", "compile on all ranks at the same step, or share their cache"};
constexpr Obstacle kOnAChild{"on a child process", "look at that process, and give the call a timeout", Lead::children};
constexpr Obstacle kOnAThread{"on a thread that does not end", "tell that thread to stop before you join it",
                              Lead::threads};
constexpr std::string_view kDataLoaders = "/torch/utils/data/";

// The outer ones first, since a loader waits on a lock too.
constexpr auto kKnownCode = std::to_array<KnownCode>({
    {kDataLoaders,
     "",
     {"in a DataLoader", "check the dataset's code and storage; num_workers=0 shows the stuck line", Lead::children}},
    {"/pdb.py",
     "",
     {"at a pdb prompt",
      "remove that breakpoint, or use torch.distributed.breakpoint(), which makes the other ranks wait"}},
    {"/torch/serialization.py", "", {"in torch.save or torch.load", "check the file system"}},
    {"/torch/distributed/checkpoint/", "", {"in a distributed checkpoint", "check the file system"}},
    {"/torch/_inductor/", "", kInCompiler},
    {"/torch/_dynamo/convert_frame.py", "", kInCompiler},
    {"/threading.py",
     "_shutdown",
     {"on a thread that is no daemon", "tell that thread to stop before the program ends, or start it with daemon=True",
      Lead::threads}},
    {"/filelock/", "", {"on a file lock", "see which process holds it, with lslocks on that machine"}},
    {"/subprocess.py", "", kOnAChild},
    {"/multiprocessing/process.py", "join", kOnAChild},
    {"/multiprocessing/pool.py", "", kOnAChild},
    {"/multiprocessing/queues.py",
     "",
     {"on a queue between processes", "find the process that should fill or drain it", Lead::children}},
    {"/concurrent/futures/_base.py",
     "",
     {"on a future", "look at the work that it stands for, and give the wait a timeout", Lead::threads}},
    {"/queue.py",
     "",
     {"on a queue", "find the thread that should fill or drain it, and check that it has not died", Lead::threads}},
    {"/threading.py", "join", kOnAThread},
    {"/threading.py",
     "wait",
     {"on an event or a condition", "find the thread that should set it, and check that it has not died",
      Lead::threads}},
    {"/threading.py", "", kOnALock},
    {"/multiprocessing/synchronize.py", "", kOnALock},
});

std::optional<Obstacle> obstacle_in_system(const Stack& stack) {
  using enum trace::Resource;
  switch (stack.awaited) {
    case empty_pipe:
      return {
          {"on an empty pipe", "check that the process at the other end is alive and writes to it", Lead::children}};
    case full_pipe:
      return {{"on a full pipe", "read the other end of that pipe while the job runs, or write to a file"}};
    case socket:
      return {{stack.awaited_name.empty() ? "on a socket" : "on a socket to {}",
               "check the server at its other end, and give the socket a timeout"}};
    case terminal: return {{"on its terminal", "answer the prompt, or take it out of the program"}};
    case file: return {{"on the file {}", "check the file system"}};
    case file_lock: return {{"on the lock of the file {}", "see which process holds it, with lslocks on that machine"}};
    case store_key:
      return {{stack.awaited_name.empty() ? "on a key of a store" : "on the key \"{}\" of a store",
               "check that some rank sets that key, whichever way it takes"}};
    case child: return kOnAChild;
    case gil: return {{"on the GIL", "look at the thread that holds it, in native code that does not release it"}};
    case unknown: break;
  }
  switch (stack.system_call.value_or(~0U)) {
    case SYS_futex:
    case SYS_flock: return kOnALock;
    case SYS_nanosleep:
    case SYS_clock_nanosleep: return kAsleep;
    case SYS_read:
    case SYS_write:
    case SYS_openat:
    case SYS_fsync:
    case SYS_recvfrom:
    case SYS_connect: return kInInputOrOutput;
    default: return std::nullopt;
  }
}

Obstacle obstacle_of(const Stack& stack) {
  const auto user = std::ranges::find(stack.frames, trace::FrameKind::user, &Frame::kind);
  for (const KnownCode& known : kKnownCode) {
    const auto is_in_it = [&](const Frame& frame) {
      return frame.kind != trace::FrameKind::native && frame.file.find(known.part_of_path) != std::string_view::npos &&
             (known.function.empty() || known.function == frame.function);
    };
    if (stack.awaited != trace::Resource::store_key && stack.awaited != trace::Resource::gil &&
        std::any_of(stack.frames.begin(), user, is_in_it))
      return known.obstacle;
  }
  if (stack.is_busy) return {"", "look for an endless loop, or an input on which this line takes far too long"};
  return obstacle_in_system(stack).value_or(Obstacle{"", "check what this line waits for"});
}

FoldedStack fold(const Stack& stack, const Ranks& ranks, std::string state, const Job& job) {
  FoldedStack folded{ranks, std::move(state), {}, name_native_frames(stack, job)};
  for (const Frame& frame : stack.frames) {
    if (frame.kind != trace::FrameKind::native)
      folded.python.push_back(fmt::format("{} ({}:{})", frame.function, base_name(frame.file), frame.position));
  }
  return folded;
}

struct Relative {
  const Stack* stack;
  bool is_child;
};

// The threads or children that the wait may be for. A pool of either kind hands out futures.
std::vector<Relative> follow_wait(const Stack& stack, const Process& process) {
  const Lead lead = obstacle_of(stack).lead;
  const bool is_exit = is_at_its_exit(process) && !stack.runs_users_code();
  const bool knows_daemons = is_exit && process.activity.stage != trace::ExitStage::none;
  std::vector<Relative> found;
  const auto add_thread = [&](const Stack& other) {
    const bool may_be_awaited =
        lead == Lead::threads && (knows_daemons ? other.is_awaited_at_exit : other.runs_users_code());
    if (&other != &stack && (stack.awaited == trace::Resource::gil ? other.task == stack.holder : may_be_awaited))
      found.push_back({&other, false});
  };
  for (const Thread& thread : process.threads) {
    if (thread.stack) add_thread(*thread.stack);
  }
  std::ranges::for_each(process.other_threads, add_thread);
  const auto holder = std::ranges::find(process.children, stack.holder, &Stack::task);
  if (holder != process.children.end()) return {{&*holder, true}};
  if (lead == Lead::none || !found.empty()) return found;
  for (const Stack& child : process.children) {
    if (child.runs_users_code()) found.push_back({&child, true});
  }
  return found;
}

std::string describe_holder(const Stack& stack, const Process& process) {
  const std::string holder = fmt::format("{} (pid {})", stack.holder_name, stack.holder);
  if (stack.awaited == trace::Resource::file_lock) return holder + " holds that lock";
  if (stack.awaited == trace::Resource::gil) return fmt::format("its thread {} holds the GIL", stack.holder);
  if (stack.awaited == trace::Resource::child) return "that child is " + holder;
  return stack.holder == process.pid ? "no other process has the other end of that pipe"
                                     : holder + " has the other end of that pipe";
}

}  // namespace

std::string describe_activity(const Stack& stack) {
  const bool has_moved = stack.same_line_for < stack.quiet_for / 4 && stack.site != nullptr;
  const std::string where = fmt::format(fmt::runtime(obstacle_of(stack).where), stack.awaited_name);
  const bool loads_data =
      where != kKnownCode.front().obstacle.where && std::ranges::any_of(stack.frames, [](const Frame& frame) {
        return frame.file.find(kDataLoaders) != std::string_view::npos;
      });
  return fmt::format("{}{}{}{}",
                     !stack.is_busy ? "blocked"
                     : has_moved    ? "busy"
                                    : "spinning",
                     where.empty() ? "" : " ", where, loads_data ? " inside a DataLoader" : "");
}

std::string advise_on(const Stack& stack) { return std::string(obstacle_of(stack).advice); }

std::string explain_wait(Finding& finding, const Participant& participant, const Stack& stack, const Job& job) {
  constexpr std::size_t kMaxRelatives = 2;
  const Process& process = *participant.process;
  const std::vector<Relative> relatives = follow_wait(stack, process);
  if (stack.holder != 0 && relatives.empty()) finding.details.push_back(describe_holder(stack, process));
  for (const auto& [relative, is_child] : relatives | std::views::take(kMaxRelatives)) {
    const std::string who = is_child ? fmt::format("its child process {}", relative->task) : "another of its threads";
    const std::string activity = describe_activity(*relative);
    finding.details.push_back(fmt::format("on {}, {} is {}{}", name_ranks({participant.rank()}), who, activity,
                                          relative->site == nullptr ? "" : " at " + name_site(*relative->site)));
    if (relative->site != nullptr)
      add_location(finding, stack.site == nullptr ? Role::culprit : Role::origin, relative->site, process,
                   participant.rank(), who + " is here");
    finding.stacks.push_back(fold(*relative, {participant.rank()}, fmt::format("in {}, {}", who, activity), job));
  }
  return advise_on(!relatives.empty() && relatives.front().is_child ? *relatives.front().stack : stack);
}

void add_stacks(Finding& finding, const Participants& participants, const Job& job) {
  std::map<std::pair<std::string, std::vector<Frame>>, std::pair<const Stack*, Ranks>> alike;
  for (const Participant& participant : participants) {
    const Stack* stack = stack_of(participant);
    if (stack == nullptr || stack->frames.empty()) continue;
    auto& [example, ranks] = alike[{describe_activity(*stack), stack->frames}];
    example = stack;
    ranks.insert(participant.rank());
  }
  std::vector<std::pair<const Stack*, Ranks>> folded;
  folded.reserve(alike.size());
  for (auto& [frames, stack] : alike) folded.push_back(std::move(stack));
  std::ranges::sort(folded, {},
                    [](const auto& stack) { return std::pair(-std::ssize(stack.second), *stack.second.begin()); });
  folded.resize(std::min(folded.size(), kMaxStacks));
  for (const auto& [stack, ranks] : folded)
    finding.stacks.push_back(fold(*stack, ranks, describe_activity(*stack), job));
}

}  // namespace whyhang
