#include <fmt/format.h>

#include <algorithm>
#include <ranges>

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
  finding.help = "give the second thread a group of its own, made with dist.new_group() on every rank before it starts";
  return finding;
}

Explanation explanation_of_concurrent_collectives() {
  return {.code = Code::concurrent_collectives,
          .family = "Collectives",
          .title = "Two threads make calls on one group",
          .meaning =
              "Collectives pair by their order in a group. If two threads use the group, that order depends on which "
              "comes first on each rank, so a slow thread on one rank makes the calls cross. A lock does not help, "
              "since each rank takes its own.",
          .language = "python",
          .example = "threading.Thread(target=dist.broadcast, args=(weights, 0)).start()\ndist.all_reduce(gradients)",
          .fixes = {
              "Give the thread a group of its own from dist.new_group(). For dcp.async_save, pass it as process_group.",
              "Join the thread before the main thread's next call on that group."}};
}

}  // namespace whyhang
