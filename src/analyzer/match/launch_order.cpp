// NCCL promises progress only if ranks that share communicators launch on them in one order. Opposite orders pass as
// long as the GPU happens to have room for both kernels at once.
// Replays the history as if every collective blocked: one goes ahead once it is the next of all ranks that have it.
// Ranks that never get to their end are left in a cycle. The cost is linear in the calls.
#include "analyzer/match/launch_order.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "analyzer/match/graph.h"

namespace whyhang {
namespace {

struct Launcher {
  std::vector<const Call*> calls;
  std::size_t next = 0;
};

struct Attendance {
  std::uint32_t expected = 0;
  std::uint32_t arrived = 0;
};

// The calls of one group are launched together, in no order.
std::vector<Launcher> list_launchers(const Job& job) {
  std::vector<Launcher> launchers;
  for (const Process& process : job.processes) {
    std::map<GlobalRank, Launcher> devices;
    for (const Call& call : process.calls) {
      const bool is_batched =
          call.follows_in_batch || (&call != &process.calls.back() && (&call + 1)->follows_in_batch);
      const bool is_over = call.progress == trace::Progress::finished || process.ended_well();
      if (call.channel == nullptr && call.member->communicator->traits().launches_cuda_kernels && !is_batched &&
          is_over)
        devices[call.member->rank].calls.push_back(&call);
    }
    for (auto& [rank, launcher] : devices) {
      const auto is_on_another = [first = launcher.calls.front()](const Call* call) {
        return call->member != first->member;
      };
      if (std::ranges::any_of(launcher.calls, is_on_another)) launchers.push_back(std::move(launcher));
    }
  }
  return launchers;
}

class BlockingReplay {
 public:
  explicit BlockingReplay(const Job& job) : launchers_(list_launchers(job)) {
    for (std::size_t launcher = 0; launcher < launchers_.size(); ++launcher) {
      for (const Call* call : launchers_[launcher].calls) {
        ++attendance_of(*call).expected;
        std::vector<std::size_t>& users = communicators_[call->member->communicator].launchers;
        if (users.empty() || users.back() != launcher) users.push_back(launcher);
      }
    }
  }

  void run() {
    std::vector<std::size_t> arriving(launchers_.size());
    std::iota(arriving.begin(), arriving.end(), 0);
    while (!arriving.empty()) {
      const Call* call = next_of(arriving.back());
      arriving.pop_back();
      if (call == nullptr) continue;
      Attendance& attendance = attendance_of(*call);
      if (++attendance.arrived < attendance.expected) continue;
      for (const std::size_t user : communicators_[call->member->communicator].launchers) {
        if (!is_at(user, *call)) continue;
        ++launchers_[user].next;
        arriving.push_back(user);
      }
    }
  }

  // One node for each launcher, and then one for each collective at which some stand.
  Participants find_cycle() {
    std::vector<Node> graph(launchers_.size());
    std::map<const Attendance*, NodeId> collectives;
    for (std::size_t launcher = 0; launcher < launchers_.size(); ++launcher) {
      const Call* call = next_of(launcher);
      if (call == nullptr) continue;
      const auto [collective, is_new] = collectives.try_emplace(&attendance_of(*call), graph.size());
      graph[launcher].edges.push_back(collective->second);
      if (!is_new) continue;
      graph.emplace_back();
      for (const std::size_t user : communicators_[call->member->communicator].launchers) {
        if (has_yet_to_reach(user, *call)) graph.back().edges.push_back(user);
      }
    }
    for (const std::vector<NodeId>& knot : find_sinks(graph)) {
      Participants participants;
      for (const NodeId node : knot) {
        if (const Call* call = node < launchers_.size() ? next_of(node) : nullptr)
          participants.push_back({call->member->process, call->member, call});
      }
      std::ranges::sort(participants, {}, &Participant::rank);
      if (participants.size() > 1) return participants;
    }
    return {};
  }

 private:
  struct Use {
    std::vector<std::size_t> launchers;
    std::unordered_map<std::uint64_t, Attendance> by_index;
  };

  Attendance& attendance_of(const Call& call) {
    return communicators_[call.member->communicator].by_index[call.index()];
  }
  const Call* next_of(std::size_t index) const {
    const Launcher& launcher = launchers_[index];
    return launcher.next < launcher.calls.size() ? launcher.calls[launcher.next] : nullptr;
  }
  static bool is_same_collective(const Call& left, const Call& right) {
    return left.member->communicator == right.member->communicator && left.index() == right.index();
  }
  bool is_at(std::size_t launcher, const Call& call) const {
    return next_of(launcher) != nullptr && is_same_collective(*next_of(launcher), call);
  }
  bool has_yet_to_reach(std::size_t index, const Call& call) const {
    const Launcher& launcher = launchers_[index];
    return !is_at(index, call) &&
           std::any_of(launcher.calls.begin() + static_cast<std::ptrdiff_t>(launcher.next), launcher.calls.end(),
                       [&](const Call* own) { return is_same_collective(*own, call); });
  }

  std::vector<Launcher> launchers_;
  std::unordered_map<const Communicator*, Use> communicators_;
};

}  // namespace

std::optional<Root> find_opposite_orders(const Job& job) {
  BlockingReplay replay(job);
  replay.run();
  Participants cycle = replay.find_cycle();
  if (cycle.empty()) return std::nullopt;
  return Root{.kind = RootKind::cycle, .proven = true, .callers = std::move(cycle), .job = &job};
}

}  // namespace whyhang
