// Each rank has gone from its previous call to its present one without passing another. So the ranks parted at a fork
// that both can reach from where they were, and whose edges differ in how near they come to the two present calls. A
// fork whose arms join again is not one of those.
//
// This is the post-dominance frontier that PARCOACH computes for MPI, cut down to the calls that really ran. It can
// leave several forks, since a rank may have gone round a loop without making a call. They are ranked by how many such
// unrecorded turns they need, and given only if at most two stand apart from the rest.
#include "analyzer/flow/branches.h"

#include <algorithm>
#include <map>
#include <queue>
#include <ranges>
#include <set>

namespace whyhang {
namespace {

using trace::FrameKind;
using Turn = CallGraph::Turn;
using Distances = std::vector<long>;

constexpr long kUnreachable = 1L << 30U;
constexpr std::size_t kMaxBranches = 2;
constexpr std::size_t kMaxJumpsOfAGraph = 100'000;

// A rank's way from one call to the next.
struct Passage {
  const Process* process = nullptr;
  const Call* from = nullptr;       // null at the start of the program
  const Call* to = nullptr;         // null where the rank makes no more calls
  const CodeStack* goal = nullptr;  // null if it has ended at an unknown place
};

const Call* previous_call(const Process& process, const Call* call) {
  const std::span earlier(process.calls.data(), call != nullptr ? call : process.calls.data() + process.calls.size());
  const auto found = std::ranges::find_if(std::views::reverse(earlier), [&](const Call& other) {
    return call != nullptr ? other.thread == call->thread : !other.in_background;
  });
  return found == earlier.rend() ? nullptr : &*found;
}

std::optional<Passage> latest_passage(const Participant& participant) {
  const Process& process = *participant.process;
  const Call* call = participant.call;
  if (call == nullptr && (participant.member == nullptr || !has_left_the_group(participant))) return std::nullopt;
  const CodeStack* goal = call != nullptr ? call->stack : participant.member->closing_stack;
  if (goal == nullptr && (call != nullptr || !process.ended_well())) return std::nullopt;
  return Passage{&process, previous_call(process, call), call, goal};
}

bool is_users(const CodeFrame& frame) { return frame.kind == FrameKind::user; }

// DDP and FSDP call whenever they are run, whatever their code seems to allow.
bool always_calls(const Call& call) { return call.purpose != trace::Purpose::unknown; }

// PyTorch's frames between those of others only pass a call on. A module's body runs once, so its callers do not
// matter.
GraphStack select_frames(const CodeStack& stack) {
  GraphStack selected;
  const auto innermost = std::ranges::find_if(stack.rbegin(), stack.rend(), [](const CodeFrame& frame) {
                           return frame.kind != FrameKind::framework;
                         }).base();
  for (auto frame = stack.begin(); frame != stack.end(); ++frame) {
    if (is_users(*frame) && frame->function == "<module>") selected.clear();
    if (frame >= innermost || frame->kind != FrameKind::framework) {
      selected.push_back({&*frame});
    } else if (!selected.empty()) {
      selected.back().calls_through_others = true;
    }
  }
  return selected;
}

// With the last of the user's, or zero.
std::size_t count_frames_to_user(const GraphStack& stack) {
  return std::ranges::find_if(stack.rbegin(), stack.rend(),
                              [](const GraphFrame& step) { return is_users(*step.frame); })
             .base() -
         stack.begin();
}

std::size_t count_common_frames(const GraphStack& one, const GraphStack& other) {
  const auto stand_alike = [](const GraphFrame& left, const GraphFrame& right) {
    return left.frame->stands_like(*right.frame);
  };
  return std::ranges::mismatch(one, other, stand_alike).in1 - one.begin();
}

Distances measure(const std::vector<CallGraph::Node>& nodes, NodeId origin) {
  Distances distances(nodes.size(), kUnreachable);
  std::priority_queue<std::pair<long, NodeId>, std::vector<std::pair<long, NodeId>>, std::greater<>> open;
  for (open.emplace(0, origin); !open.empty();) {
    const auto [distance, node] = open.top();
    open.pop();
    if (distances[node] != kUnreachable) continue;
    distances[node] = distance;
    for (const CallGraph::Edge& edge : nodes[node].edges) open.emplace(distance + edge.cost, edge.to);
  }
  return distances;
}

std::vector<CallGraph::Node> turned_round(const std::vector<CallGraph::Node>& nodes) {
  std::vector<CallGraph::Node> turned(nodes.size());
  for (NodeId node = 0; node < nodes.size(); ++node) {
    for (const CallGraph::Edge& edge : nodes[node].edges) turned[edge.to].edges.push_back({node, edge.cost});
  }
  return turned;
}

struct RankedBranch {
  Branch branch;
  long cost = 0;
  bool is_users = false;
};

class BranchSearch {
 public:
  BranchSearch(const std::array<Passage, 2>& passages, bool enters_libraries)
      : passages_(passages), enters_libraries_(enters_libraries) {}

  // From the cheapest, with one for each line.
  std::vector<RankedBranch> run() {
    if (!gather_stacks()) return {};
    const CallGraph& graph = graph_.emplace(stacks_);
    const std::vector<CallGraph::Node> turned = turned_round(graph.nodes());
    std::array<NodeId, 2> goals{};
    for (const std::size_t side : {0, 1}) {
      goals[side] = goal_stacks_[side] ? graph.before(*goal_stacks_[side]) : graph.exit();
      from_start_[side] =
          measure(graph.nodes(), start_stacks_[side] ? graph.after(*start_stacks_[side]) : graph.entry());
      to_goal_[side] = measure(turned, goals[side]);
    }
    for (NodeId node = 0; goals[0] != goals[1] && node < graph.nodes().size(); ++node) try_fork(node);
    std::vector<RankedBranch> ranked;
    ranked.reserve(found_.size());
    for (const auto& [line, branch] : found_) ranked.push_back(branch);
    std::ranges::stable_sort(ranked, {}, &RankedBranch::cost);
    return ranked;
  }

 private:
  bool gather_stacks() {
    std::vector<bool> is_certain;
    const auto add = [&](const CodeStack& stack, bool certain) {
      stacks_.push_back(select_frames(stack));
      is_certain.push_back(certain);
      return stacks_.size() - 1;
    };
    for (const std::size_t side : {0, 1}) {
      const auto [process, from, to, goal] = passages_[side];
      const bool has_lost_calls = from == nullptr && (to == nullptr || to->index() > 0);
      if (has_lost_calls || (from != nullptr && from->stack == nullptr)) return false;
      if (from != nullptr) start_stacks_[side] = add(*from->stack, always_calls(*from));
      if (goal != nullptr) goal_stacks_[side] = add(*goal, to == nullptr || always_calls(*to));
    }
    if (std::ranges::any_of(stacks_, &GraphStack::empty)) return false;
    common_frames_ = SIZE_MAX;
    for (const GraphStack& stack : stacks_)
      common_frames_ = std::min(common_frames_, count_common_frames(stack, stacks_.front()));
    if (std::ranges::any_of(goal_stacks_, std::logical_not{})) common_frames_ = 0;
    if (enters_libraries_) common_frames_ = SIZE_MAX;
    for (std::size_t index = 0; index < stacks_.size(); ++index) {
      if (is_certain[index]) drop_library_frames(stacks_[index]);
    }
    if (!std::ranges::all_of(stacks_, [&](const GraphStack& stack) { return is_usable(stack); })) return false;
    for (const Passage& passage : passages_) add_other_calls(*passage.process);
    return true;
  }

  // The loop may be a library's, if all the stacks come to it from one line of the user's.
  void drop_library_frames(GraphStack& stack) const {
    if (const std::size_t users = count_frames_to_user(stack); users > common_frames_) stack.resize(users);
    while (stack.size() > 1 && stack.back().frame->kind == FrameKind::framework) stack.pop_back();
  }

  // The calls that a rank has made before show where it cannot have passed now.
  void add_other_calls(const Process& process) {
    constexpr std::size_t kMaxOtherCalls = 64;
    std::set<const CodeStack*> seen;
    for (const Call& call : std::views::reverse(process.calls)) {
      if (call.stack == nullptr || !is_users(call.stack->back()) || always_calls(call) ||
          !seen.insert(call.stack).second)
        continue;
      if (GraphStack stack = select_frames(*call.stack); is_usable(stack)) stacks_.push_back(std::move(stack));
      if (seen.size() == kMaxOtherCalls) return;
    }
  }

  bool is_usable(const GraphStack& stack) {
    for (const GraphFrame& step : stack) {
      if (step.frame->jumps == nullptr) return false;
      jumps_ += step.frame->jumps->size();
    }
    return jumps_ <= kMaxJumpsOfAGraph && stack.front().frame->runs_code_of(*stacks_.front().front().frame);
  }

  long distance_by(const CallGraph::Edge& edge, std::size_t side) const {
    return to_goal_[side][edge.to] == kUnreachable ? kUnreachable : edge.cost + to_goal_[side][edge.to];
  }

  // Below zero if the edge is nearer to the first side's goal.
  long leaning_of(const CallGraph::Edge& edge) const {
    const long first = distance_by(edge, 0);
    const long second = distance_by(edge, 1);
    return first == kUnreachable ? kUnreachable : second == kUnreachable ? -kUnreachable : first - second;
  }

  void try_fork(NodeId node) {
    constexpr long kCostOfAnExit = 4;
    const long start = from_start_[0][node] + from_start_[1][node];
    const std::vector<CallGraph::Edge>& edges = graph_->nodes()[node].edges;
    for (const CallGraph::Edge& first : start < kUnreachable ? edges : std::vector<CallGraph::Edge>{}) {
      for (const CallGraph::Edge& second : edges) {
        const bool raises = first.turn == Turn::raises || second.turn == Turn::raises;
        const std::uint32_t line = first.turn == Turn::raises || !raises ? first.line : second.line;
        const std::array<long, 2> rest{distance_by(first, 0), distance_by(second, 1)};
        if (&first == &second || line == 0) continue;
        if (rest[0] + rest[1] < kUnreachable && leaning_of(first) < leaning_of(second)) {
          add(node, line, raises ? Branch::Kind::handler : Branch::Kind::test, {turn_after(first), turn_after(second)},
              start + rest[0] + rest[1]);
        }
        // A call of exit() looks like any other step.
        for (const std::size_t side : {0, 1}) {
          if (!goal_stacks_[side] && !raises && rest[1 - side] < kUnreachable &&
              is_users(*graph_->context_of(node).code))
            add(node, line, Branch::Kind::exit, {}, start + rest[1 - side] + kCostOfAnExit);
        }
      }
    }
  }

  // The first that follows without another choice.
  Turn turn_after(CallGraph::Edge edge) const {
    constexpr int kMaxSteps = 64;
    for (int step = 0; edge.turn == Turn::none && step < kMaxSteps; ++step) {
      auto onward = graph_->nodes()[edge.to].edges;
      std::erase_if(onward, [](const CallGraph::Edge& next) { return next.turn == Turn::raises; });
      if (onward.size() != 1 ||
          graph_->context_of(onward.front().to).callers.size() > graph_->context_of(edge.to).callers.size())
        break;
      edge = onward.front();
    }
    return edge.turn;
  }

  // A library has many conditions around a call. Where the user's own lines differ, they count as one, at such a line.
  void add(NodeId node, std::uint32_t line, Branch::Kind kind, std::array<Turn, 2> turns, long cost) {
    const auto& [callers, code] = graph_->context_of(node);
    RankedBranch ranked{{{code->file, code->function, line}, kind, turns}, cost, is_users(*code)};
    if (const std::size_t users = count_frames_to_user(callers); !ranked.is_users && users > common_frames_) {
      const CodeFrame& caller = *callers[users - 1].frame;
      ranked = {{{caller.file, caller.function, caller.line}, Branch::Kind::inner_test}, cost, true};
    }
    const auto [known, is_new] = found_.try_emplace(ranked.branch.site, ranked);
    const auto order = [](const RankedBranch& one) { return std::pair(one.branch.kind, one.cost); };
    if (order(ranked) < order(known->second)) known->second = ranked;
  }

  const std::array<Passage, 2>& passages_;
  bool enters_libraries_;  // even where the user's lines differ
  std::vector<GraphStack> stacks_;
  std::array<std::optional<std::size_t>, 2> start_stacks_;
  std::array<std::optional<std::size_t>, 2> goal_stacks_;
  std::size_t common_frames_ = 0;
  std::size_t jumps_ = 0;
  std::optional<CallGraph> graph_;
  std::array<Distances, 2> from_start_;
  std::array<Distances, 2> to_goal_;
  std::map<Site, RankedBranch> found_;
};

// A framework's loop has dozens of ways to skip a step, which depend on its settings and so are the same on every rank.
// In the user's own code any of them may be the fault, so the cheapest is not named alone while others remain.
std::vector<Branch> choose(std::vector<RankedBranch> ranked) {
  if (ranked.size() > kMaxBranches) {
    const long cheapest_left_out = ranked[kMaxBranches].cost;
    const bool has_users = std::ranges::any_of(ranked, &RankedBranch::is_users);
    std::erase_if(ranked, [&](const RankedBranch& one) { return one.cost >= cheapest_left_out; });
    if (ranked.size() == 1 && has_users) return {};
  }
  std::vector<Branch> branches;
  std::ranges::transform(ranked, std::back_inserter(branches), &RankedBranch::branch);
  return branches;
}

bool are_matched(const Call* one, const Call* other) {
  return one != nullptr && other != nullptr && one->channel == nullptr && other->channel == nullptr &&
         one->member->communicator == other->member->communicator && one->index() == other->index();
}

}  // namespace

// Calls from different places can match by chance, or on purpose as under Join. Then the ranks had parted before those.
std::vector<Branch> find_branches(const Participant& one, const Participant& other) {
  constexpr int kMaxCallsBack = 16;
  const std::optional<Passage> first = latest_passage(one);
  const std::optional<Passage> second = latest_passage(other);
  if (!first || !second) return {};
  std::array passages{*first, *second};
  for (int back = 0; back < kMaxCallsBack; ++back) {
    std::vector<RankedBranch> ranked = BranchSearch(passages, false).run();
    if (ranked.size() == 1 && ranked.front().branch.kind == Branch::Kind::inner_test) {
      if (std::vector<Branch> inner = choose(BranchSearch(passages, true).run()); !inner.empty()) return inner;
    }
    const auto [earlier, others_earlier] = std::pair(passages[0].from, passages[1].from);
    if (!ranked.empty() || !are_matched(earlier, others_earlier) || earlier->stack == others_earlier->stack)
      return choose(std::move(ranked));
    for (Passage& passage : passages)
      passage = {passage.process, previous_call(*passage.process, passage.from), passage.from, passage.from->stack};
    if (passages[0].goal == nullptr || passages[1].goal == nullptr) break;
  }
  return {};
}

}  // namespace whyhang
