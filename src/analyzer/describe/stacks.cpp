// What the stacks of ranks outside any call say, for the rules that blame such ranks.

#include <fmt/format.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <map>

#include "analyzer/describe/findings.h"
#include "analyzer/source/native_symbols.h"

namespace whyhang {
namespace {

constexpr std::size_t kMaxStacks = 4;

struct Activity {
  std::string_view where;
  std::string_view advice;
};

struct KnownFile {
  std::string_view part_of_path;
  Activity activity;
};

constexpr Activity kOnALock{"on a lock", "find who holds that lock; one that was held during a fork is never released"};
constexpr Activity kInInputOrOutput{"in input or output", "check the file system, pipe or server that this line uses"};
constexpr Activity kAsleep{"in a sleep", "check that what this line waits for can happen on this rank"};
constexpr Activity kAtAPrompt{
    "at a pdb prompt",
    "remove that breakpoint, or use torch.distributed.breakpoint(), which makes the other ranks wait"};

// The outer ones first, since a loader waits on a lock too.
constexpr std::array<KnownFile, 10> kKnownFiles{{
    {"/torch/utils/data/",
     {"in a DataLoader", "check the dataset's code and storage; num_workers=0 shows the stuck line"}},
    {"/pdb.py", kAtAPrompt},
    {"/torch/serialization.py", {"in torch.save or torch.load", "check the file system"}},
    {"/torch/distributed/checkpoint/", {"in a distributed checkpoint", "check the file system"}},
    {"/torch/_inductor/", {"in torch.compile", "compile on all ranks at the same step, or share their cache"}},
    {"/torch/_dynamo/convert_frame.py",
     {"in torch.compile", "compile on all ranks at the same step, or share their cache"}},
    {"/subprocess.py", {"on a child process", "look at that process, and give the call a timeout"}},
    {"/queue.py", {"on a queue", "find the thread that should fill or drain it, and check that it has not died"}},
    {"/threading.py", kOnALock},
    {"/multiprocessing/synchronize.py", kOnALock},
}};

Activity activity_of(const Stack& stack) {
  const auto user = std::ranges::find(stack.frames, trace::FrameKind::user, &Frame::kind);
  for (const KnownFile& known : kKnownFiles) {
    const auto is_in_it = [&](const Frame& frame) {
      return frame.kind == trace::FrameKind::framework && frame.file.find(known.part_of_path) != std::string_view::npos;
    };
    if (std::any_of(stack.frames.begin(), user, is_in_it)) return known.activity;
  }
  if (stack.is_busy) return {"", "look for an endless loop, or an input on which this line takes far too long"};
  if (stack.lock_holder) return {"on a file lock", "see which process holds it, with lslocks on that machine"};
  const bool writes = stack.system_call == SYS_write || stack.system_call == SYS_writev;
  switch (stack.awaited_file) {
    case trace::FileKind::pipe:
      return writes
                 ? Activity{"on a full pipe", "read the other end of that pipe while the job runs, or write to a file"}
                 : Activity{"on an empty pipe", "check that the process at the other end is alive and writes to it"};
    case trace::FileKind::socket:
      return {"on a socket", "check the server at its other end, and give the socket a timeout"};
    case trace::FileKind::terminal: return {"on its terminal", "answer the prompt, or take it out of the program"};
    case trace::FileKind::unknown: break;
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
    default: return {"", "check what this line waits for"};
  }
}

}  // namespace

std::string describe_activity(const Stack& stack) {
  const bool has_moved = stack.same_line_for < stack.quiet_for / 4 && stack.site != nullptr;
  const std::string_view where = activity_of(stack).where;
  const bool loads_data =
      where != kKnownFiles.front().activity.where && std::ranges::any_of(stack.frames, [](const Frame& frame) {
        return frame.file.find(kKnownFiles.front().part_of_path) != std::string_view::npos;
      });
  return fmt::format("{}{}{}{}",
                     !stack.is_busy ? "blocked"
                     : has_moved    ? "busy"
                                    : "spinning",
                     where.empty() ? "" : " ", where, loads_data ? " inside a DataLoader" : "");
}

std::string advise_on(const Stack& stack) { return std::string(activity_of(stack).advice); }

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
  for (const auto& [stack, ranks] : folded) {
    FoldedStack& shown =
        finding.stacks.emplace_back(FoldedStack{ranks, describe_activity(*stack), {}, name_native_frames(*stack, job)});
    for (const Frame& frame : stack->frames) {
      if (frame.kind != trace::FrameKind::native)
        shown.python.push_back(fmt::format("{} ({}:{})", frame.function, base_name(frame.file), frame.position));
    }
  }
}

}  // namespace whyhang
