// Says where the ranks of a finding parted, and which went which way.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/flow/branches.h"

namespace whyhang {
namespace {

using Turn = CallGraph::Turn;

const CodeStack* stack_of_call(const Participant& participant) {
  return participant.call != nullptr ? participant.call->stack : nullptr;
}

std::vector<Side> split_by_stack(const Participants& participants) {
  std::map<const CodeStack*, std::size_t> places;
  std::vector<Side> sides;
  for (const Participant& participant : participants) {
    const auto [place, is_new] = places.try_emplace(stack_of_call(participant), sides.size());
    (is_new ? sides.emplace_back() : sides[place->second]).push_back(participant);
  }
  return sides;
}

std::string describe_goal(const Participant& participant) {
  if (participant.call != nullptr) return "went on to " + name_call(participant);
  return participant.process->has_ended() ? "went on to the end" : "went on to close the group";
}

// Empty if it did nothing that has a name.
std::string_view describe_turn(const Branch& branch, std::size_t side) {
  switch (branch.turns[side]) {
    case Turn::leaves_loop: return "left the loop";
    case Turn::repeats_loop: return branch.turns[1 - side] == Turn::none ? "skipped the rest of the loop's body" : "";
    case Turn::returns: return branch.turns[1 - side] == Turn::none ? "returned" : "";
    case Turn::raises: return "caught an exception";
    case Turn::none: break;
  }
  return "";
}

// The first side, unless only the second has done something that stands out. The end of a function is a return too.
std::size_t side_that_turned(const Branch& branch) {
  const bool has_second_left = branch.turns[1] == Turn::leaves_loop && branch.turns[0] != Turn::leaves_loop;
  return branch.turns[1] == Turn::raises || has_second_left ? 1 : 0;
}

// What happened, to go before "at LINE".
std::string describe_event(const Branch& branch, const std::array<Side, 2>& sides) {
  if (branch.kind == Branch::Kind::inner_test) return "a condition differed inside the call";
  if (branch.kind == Branch::Kind::exit)
    return name_ranks(ranks_of(sides[sides[1].front().call == nullptr ? 1 : 0])) + " exited under the condition";
  const std::size_t side = side_that_turned(branch);
  const std::string_view turn = describe_turn(branch, side);
  return fmt::format("{} {}", name_ranks(ranks_of(sides[side])), turn.empty() ? "went another way" : turn);
}

std::string describe_branches(const std::vector<Branch>& branches, const std::array<Side, 2>& sides) {
  const std::string first = describe_event(branches.front(), sides);
  const std::string last = describe_event(branches.back(), sides);
  const std::string place = name_site(branches.front().site);
  if (branches.size() > 1 && first != last)
    return fmt::format("either {} at {}, or {} at {}", first, place, last, name_site(branches.back().site));
  const Side& onward = sides[1 - side_that_turned(branches.front())];
  return fmt::format("{} at {}{}; {} {}", first, place,
                     branches.size() > 1 ? " or " + name_site(branches.back().site) : "", name_ranks(ranks_of(onward)),
                     describe_goal(onward.front()));
}

// One line of the user's, such as `trainer.train()`, can stand for many calls.
void add_library_frames(Finding& finding, Role role, const std::array<Side, 2>& sides) {
  const CodeStack* one = stack_of_call(sides[0].front());
  const CodeStack* other = stack_of_call(sides[1].front());
  if (one == nullptr || other == nullptr || sides[0].front().site() != sides[1].front().site()) return;
  const auto [first, second] = std::ranges::mismatch(*one, *other, &CodeFrame::stands_like);
  if (first == one->end() || second == other->end() || first->kind == trace::FrameKind::user) return;
  for (const auto& [side, frame] : {std::pair(&sides[0], first), {&sides[1], second}}) {
    const Site site{frame->file, frame->function, frame->line};
    for (const Participant& participant : *side)
      add_location(finding, role, &site, *participant.process, participant.rank(),
                   "a call that leads to " + name_call(participant));
  }
}

bool is_in_join(const Participant& participant) {
  const CodeStack* stack = stack_of_call(participant);
  return stack != nullptr && std::ranges::any_of(*stack, [](const CodeFrame& frame) {
           return frame.function == "__exit__" && frame.file.ends_with("/distributed/algorithms/join.py");
         });
}

bool mention_join(Finding& finding, const std::array<Side, 2>& sides) {
  if (is_in_join(sides[0].front()) == is_in_join(sides[1].front())) return false;
  const std::size_t joined = is_in_join(sides[0].front()) ? 0 : 1;
  finding.details.push_back(fmt::format(
      "{} ran out of data inside Join, which stands in only for the calls of its joinables, and not for this {}",
      name_ranks(ranks_of(sides[joined])), name_call(sides[1 - joined].front())));
  return true;
}

}  // namespace

void mention_signal(Finding& finding, const Root& root) {
  const bool has_left = root.is_absence_for_good();
  if (root.kind != RootKind::mismatch && root.kind != RootKind::cycle && !has_left) return;
  Participants everyone = root.callers;
  if (has_left) everyone.insert(everyone.end(), root.absent.begin(), root.absent.end());
  const HandledSignal* signal = nullptr;
  for (const Participant& participant : everyone) {
    const HandledSignal* own = signal_before(participant);
    if ((own != nullptr) != finding.culprit_ranks.contains(participant.rank())) return;
    if (own != nullptr) signal = own;
  }
  if (signal == nullptr || finding.is_tie) return;
  finding.summary +=
      fmt::format(", just after {} had handled {}", name_ranks(finding.culprit_ranks), name_signal(signal->number));
  finding.help =
      "a signal reaches only some ranks, or at different times: all_reduce its handler's flag before you act on it";
}

std::string_view add_branches(Finding& finding, const Blame& blame) {
  constexpr std::size_t kMaxSidesTried = 4;
  const std::vector<Side> odd = split_by_stack(blame.culprits);
  if (odd.empty()) return {};
  const std::vector<Side> usual = blame.is_tie ? std::vector(odd.begin() + 1, odd.end()) : split_by_stack(blame.others);
  if (usual.empty()) return {};
  std::array sides{odd.front(), usual.front()};
  std::vector<Branch> branches;
  for (const Side& side : usual | std::views::take(kMaxSidesTried)) {
    std::vector<Branch> found = find_branches(odd.front().front(), side.front());
    if (found.empty() || (!branches.empty() && branches.size() <= found.size())) continue;
    branches = std::move(found);
    sides[1] = side;
  }

  for (const Branch& branch : branches) {
    for (const Participant& participant : sides[0])
      add_location(finding, Role::branch, &branch.site, *participant.process, participant.rank(),
                   branches.size() == 1 ? "the ranks parted here" : "they may have parted here");
  }
  if (!branches.empty()) finding.details.insert(finding.details.begin(), describe_branches(branches, sides));
  add_library_frames(finding, branches.empty() ? Role::origin : Role::caller, sides);
  if (mention_join(finding, sides)) return kAdviceOnJoin;
  const auto ends_a_loop = [](const Branch& branch) {
    return std::ranges::count(branch.turns, Turn::leaves_loop) != 0;
  };
  if (branches.empty()) return {};
  return std::ranges::all_of(branches, ends_a_loop) ? kAdviceOnLoop : kAdviceOnBranch;
}

}  // namespace whyhang
