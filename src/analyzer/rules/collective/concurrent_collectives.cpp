#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

bool starts_threads(const CodeFrame& frame) {
  return frame.kind == trace::FrameKind::framework &&
         (frame.file.ends_with("/threading.py") || frame.file.ends_with("/concurrent/futures/thread.py"));
}

// The function that the thread of a call was given to run. Null for the main thread.
const CodeFrame* start_of_thread(const Participant& participant) {
  const CodeStack& stack = *participant.call->stack;
  const auto first = std::ranges::find_if_not(stack, starts_threads);
  return first == stack.begin() || first == stack.end() ? nullptr : &*first;
}

std::string name_thread(const Participant& participant) {
  const CodeFrame* start = start_of_thread(participant);
  return start == nullptr ? "the main thread"
                          : fmt::format("the thread that runs {}() of {}", start->function, base_name(start->file));
}

constexpr std::string_view kAdviceOnOwnGroup =
    "give the second thread a group of its own, made with dist.new_group() on every rank before it starts";

// dcp.async_save makes several calls from a thread of its own, and the program does not wait between them.
const CodeFrame* frame_of_async_save(const Call& call) {
  if (!call.in_background || call.stack == nullptr) return nullptr;
  const auto found = std::ranges::find_if(*call.stack, [](const CodeFrame& frame) {
    return frame.function == "_save_state_dict" && frame.file.ends_with("/checkpoint/state_dict_saver.py");
  });
  return found == call.stack->end() ? nullptr : &*found;
}

// Two calls of different threads that nothing kept in order, the later one last. Empty if there are none.
Participants find_unordered_calls(const Member& member) {
  const Call* previous = nullptr;
  const Call* latest_of_save = nullptr;
  for (const Call* call : member.collectives.calls) {
    const Call* before = std::exchange(previous, call);
    const CodeFrame* save = frame_of_async_save(*call);
    const bool goes_on_saving =
        save != nullptr && latest_of_save != nullptr && frame_of_async_save(*latest_of_save)->line < save->line;
    if (save != nullptr) latest_of_save = call;
    if (before != nullptr && before->thread != call->thread && before->stack != nullptr && call->stack != nullptr &&
        (call->is_contended || goes_on_saving))
      return {{member.process, &member, before}, {member.process, &member, call}};
  }
  return {};
}

}  // namespace

Outcome concurrent_collectives(const Root& root) {
  if (root.kind != RootKind::mismatch) return Declined{"no two calls at one position differ"};
  if (std::ranges::any_of(root.callers, [](const Participant& caller) { return caller.call->stack == nullptr; }))
    return Declined{"the whole stack of a call is not known"};
  const Communicator& communicator = *root.callers.front().member->communicator;
  const std::vector<Side> sides = split_by_call(root.callers, root.kind);
  const auto has_one_thread = [](const Side& side) {
    return std::ranges::count(side, name_thread(side.front()), name_thread) == std::ssize(side);
  };
  if (sides.size() != 2 || !std::ranges::all_of(sides, has_one_thread) ||
      name_thread(sides[0].front()) == name_thread(sides[1].front()))
    return Declined{"the calls that differ are not those of two threads"};

  Finding finding = make_finding(Code::concurrent_collectives, root, pick_odd_ranks(root));
  finding.summary = fmt::format("two threads share {}, and their calls came in another order on {} than on {}",
                                communicator.name, name_ranks(ranks_of(sides[1])), name_ranks(ranks_of(sides[0])));
  for (const Side& side : sides) {
    finding.details.insert(finding.details.begin(),
                           fmt::format("on {}, collective {} is {}, from {}", name_ranks(ranks_of(side)), root.index,
                                       name_call(side.front()), name_thread(side.front())));
  }
  if (finding.verdict == Verdict::hazard) finding.details.emplace_back("the calls completed, so their result is wrong");
  finding.help = kAdviceOnOwnGroup;
  return finding;
}

void threads_in_order_by_luck(const Job& job, Findings& findings) {
  for (const Communicator& communicator : job.communicators) {
    Finding finding{.code = Code::concurrent_collectives, .severity = Severity::warning};
    for (const Member* member : communicator.members) {
      const bool is_shared = communicator.size > 1 && std::popcount(member->users) > 1;
      const Participants calls = is_shared ? find_unordered_calls(*member) : Participants{};
      if (calls.empty()) continue;
      finding.culprit_ranks.insert(member->rank);
      for (const Participant& call : calls) add_culprit(finding, call);
      finding.details = {
          fmt::format("on {}, {} called {} while {} was in {}", name_ranks({member->rank}), name_thread(calls[1]),
                      name_call(calls[1]), name_thread(calls[0]), name_call(calls[0])),
          "the calls came in one order on every rank, but a slow thread on one would make them cross"};
    }
    if (finding.culprit_ranks.empty()) continue;
    finding.summary =
        fmt::format("two threads use {} at the same time, so the order of their calls is luck", communicator.name);
    finding.help = kAdviceOnOwnGroup;
    findings.push_back(std::move(finding));
  }
}

Explanation explanation_of_concurrent_collectives() {
  return {.code = Code::concurrent_collectives,
          .family = "Collectives",
          .title = "Two threads make calls on one group",
          .meaning =
              "Collectives pair by their order in a group. If two threads use the group, that order depends on which "
              "comes first on each rank, so a slow thread on one rank makes the calls cross. A lock does not help, "
              "since each rank takes its own. If the calls overlapped and yet came in one order, it is a warning.",
          .language = "python",
          .example = "threading.Thread(target=dist.broadcast, args=(weights, 0)).start()\ndist.all_reduce(gradients)",
          .fixes = {
              "Give the thread a group of its own from dist.new_group(). For dcp.async_save, pass it as process_group.",
              "Join the thread before the main thread's next call on that group."}};
}

}  // namespace whyhang
