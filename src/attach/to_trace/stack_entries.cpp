// The entries of a rank's stacks, and of its activity between calls.
#include <algorithm>
#include "attach/to_trace/rank_trace.h"
#include "inspect/stack_builder.h"

namespace whyhang::attach {
namespace {

void add_python_stack(inspect::StackBuilder& stack, const ThreadLook& thread) {
  stack.wait = thread.wait;
  stack.entry.task = thread.id;
  for (const PythonFrame& frame : thread.frames) {
    const CodeObject& code = *frame.code;
    if (stack.keeps(code.kind, code.file) && !stack.add_python_frame(code.kind, code.file, code.function, frame.line))
      break;
  }
}

class StackEntries {
 public:
  StackEntries(TraceDraft& draft, const RankHistory& rank, const RankCalls& calls)
      : draft_(draft), rank_(rank), quiet_since_ns_(rank.quiet_since_ns) {
    // Flight Recorder knows when the last call was made, unless there may have been transfers that it leaves out.
    const auto is_whole = [](const RankCall& call) { return call.backend->is_hooked || call.is_on_device; };
    const auto is_timed = [](const RankCall& call) { return call.thread_handle != 0; };
    if (!calls.all.empty() && !rank.has_made_progress && is_timed(calls.all.back()) && is_whole(calls.all.back()))
      quiet_since_ns_ = calls.all.back().made_ns;
  }

  void add(const ThreadLook& thread, trace::StackOwner owner, std::uint8_t slot = 0) {
    constexpr std::size_t kMaxOtherStacks = 12;
    inspect::StackBuilder stack;
    stack.entry.owner = owner;
    stack.entry.thread = slot;
    stack.entry.is_awaited_at_exit = rank_.agreed.awaited_at_exit.contains(thread.id);
    add_python_stack(stack, thread);
    const bool is_another = owner != trace::StackOwner::communicating_thread;
    if (is_another && (written_.size() == kMaxOtherStacks || !written_.insert(stack.place()).second)) return;
    if (thread.exception) {
      const auto origin = std::ranges::find(thread.exception->frames, trace::FrameKind::user,
                                            [](const PythonFrame& frame) { return frame.code->kind; });
      if (origin != thread.exception->frames.end())
        stack.add(trace::FrameKind::exception, origin->code->file, thread.exception->type, origin->line);
    }
    for (const NativeFrame& frame : thread.native_frames)
      stack.add(trace::FrameKind::native, frame.file, "", frame.address_in_file);
    stack.describe_wait(thread.wait.holder == 0 ? "" : name_of_process(thread.wait.holder));

    const auto history = rank_.threads.find(thread.id);
    const bool has_moved = history != rank_.threads.end() && history->second.has_moved;
    trace::StackSample& sample = stack.entry.sample;
    sample.records_begun = draft_.header().records_begun;
    sample.taken_ns = rank_.agreed.time_ns;
    sample.quiet_since_ns = quiet_since_ns_;
    sample.same_line_since_ns = has_moved ? history->second.same_stack_since_ns : quiet_since_ns_;
    sample.busy_permille = rank_.activity.is_busy(thread.id) ? trace::kBusyPermille : 0;
    stack.entry.checksum = sample.checksum();
    draft_.add(stack.entry);
  }

 private:
  TraceDraft& draft_;
  const RankHistory& rank_;
  std::uint64_t quiet_since_ns_;
  std::set<std::uint64_t> written_;
};

}  // namespace

bool could_make_calls(const ThreadLook& thread) {
  inspect::StackBuilder stack;
  add_python_stack(stack, thread);
  return !stack.is_known_to_be_idle();
}

void add_stacks(TraceDraft& draft, const RankHistory& rank, const RankCalls& calls, const ThreadSlots& slots) {
  if (!rank.is_quiet) return;
  StackEntries entries(draft, rank, calls);
  for (const ThreadLook& thread : rank.agreed.threads) {
    if (!slots.contains(thread.id)) {
      if (could_make_calls(thread) || rank.agreed.awaited_at_exit.contains(thread.id))
        entries.add(thread, trace::StackOwner::other_thread);
    } else if (!calls.waits.contains(thread.id)) {
      entries.add(thread, trace::StackOwner::communicating_thread, slots.at(thread.id));
    }
  }
  for (const Look& child : rank.children) entries.add(child.threads.front(), trace::StackOwner::child);
  const bool has_python = !rank.agreed.threads.empty() && rank.agreed.threads.front().handle != 0;
  draft.add(trace::ActivityEntry{draft.header().records_begun, rank.activity.idle_ns(), rank.activity.still_ns(),
                                 !rank.agreed.is_exiting ? trace::ExitStage::none
                                 : has_python            ? trace::ExitStage::of_python
                                                         : trace::ExitStage::of_process});
}

}  // namespace whyhang::attach
