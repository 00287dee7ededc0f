#include "analyzer/match/collectives.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <unordered_map>

namespace whyhang {
namespace {

constexpr std::uint64_t kNever = std::numeric_limits<std::uint64_t>::max();

// Once a call has failed, a program runs its error handling, and where that differs from the peers' calls is a
// consequence. This is the index of the member's first such call.
std::uint64_t end_of_normal_calls(const Member& member) {
  const auto& calls = member.process->calls;
  const auto failure = std::ranges::find(calls, trace::Progress::failed, &Call::progress);
  if (failure == calls.end()) return kNever;
  const auto after = std::ranges::upper_bound(member.collectives.calls, failure->order, {}, &Call::order);
  return after == member.collectives.calls.end() ? kNever : (*after)->index();
}

Root root_at(const Communicator& communicator, RootKind kind, std::uint64_t index) {
  Root root{.kind = kind, .proven = true, .index = index};
  for (const Member* member : communicator.members) {
    const Call* call = member->collectives.at(index);
    (call != nullptr ? root.callers : root.absent).push_back({member->process, member, call});
  }
  return root;
}

}  // namespace

bool calls_agree(const Call& left, const Call& right) {
  // Over NCCL a barrier is an all_reduce of one number, and only the Python function tells them apart.
  const bool functions_known = !left.function.empty() && !right.function.empty();
  return left.signature == right.signature &&
         (!functions_known || (left.function == "barrier") == (right.function == "barrier"));
}

// Every call is compared with the first one seen at its index, so the cost is linear. A call also carries the digest of
// all before it, which shows a mismatch that the ring no longer holds.
std::optional<Root> find_first_mismatch(const Communicator& communicator) {
  std::uint64_t first = kNever;
  RootKind kind = RootKind::mismatch;
  std::unordered_map<std::uint64_t, const Call*> seen;
  for (const Member* member : communicator.members) {
    const std::uint64_t end = end_of_normal_calls(*member);
    for (const Call* call : member->collectives.calls) {
      if (call->index() >= std::min(first, end)) break;
      const Call* other = seen.try_emplace(call->index(), call).first->second;
      const bool same_past = other->position.digest() == call->position.digest();
      if (same_past && calls_agree(*call, *other)) continue;
      first = call->index();
      kind = same_past ? RootKind::mismatch : RootKind::lost_mismatch;
    }
  }
  return first == kNever ? std::nullopt : std::optional(root_at(communicator, kind, first));
}

// A mismatch follows from another if a process met the other first. Where two processes met them in opposite orders,
// the one found first stands.
std::vector<Root> find_mismatches(const Job& job) {
  std::vector<Root> all;
  std::unordered_map<const Process*, std::uint64_t> earliest;
  for (const Communicator& communicator : job.communicators) {
    if (auto mismatch = find_first_mismatch(communicator)) all.push_back(std::move(*mismatch));
  }
  for (const Root& root : all) {
    for (const Party& party : root.callers) {
      std::uint64_t& order = earliest.try_emplace(party.process, party.call->order).first->second;
      order = std::min(order, party.call->order);
    }
  }
  std::vector<Root> roots;
  std::ranges::copy_if(all, std::back_inserter(roots), [&](const Root& root) {
    return std::ranges::all_of(root.callers,
                               [&](const Party& party) { return earliest[party.process] == party.call->order; });
  });
  if (roots.empty() && !all.empty()) roots.push_back(all.front());
  return roots;
}

}  // namespace whyhang
