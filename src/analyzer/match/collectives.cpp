#include "analyzer/match/collectives.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <optional>
#include <unordered_map>

#include "analyzer/match/transfers.h"

namespace whyhang {
namespace {

constexpr std::uint64_t kNever = std::numeric_limits<std::uint64_t>::max();

using FirstFailures = std::unordered_map<const Process*, const Call*>;

// Once a call has failed, a program runs its error handling, and where that differs from the peers' calls is a
// consequence. This is the index of the member's first such call.
std::uint64_t end_of_normal_calls(const Member& member, const FirstFailures& failures) {
  if (!failures.contains(member.process)) return kNever;
  const Call* failure = failures.at(member.process);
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

// Ranks that are out of step can go on pairing calls of equal arguments. They parted where two that had always
// corresponded first did not.
std::uint64_t find_parting(const Communicator& communicator, std::uint64_t end) {
  if (communicator.members.empty()) return kNever;
  std::uint64_t first = kNever;
  const Member& reference = *communicator.members.front();
  for (const Member* member : communicator.members) {
    std::set<const Site*> paired;
    for (const Call* call : member->collectives.calls) {
      const Call* other = member == &reference || call->index() >= std::min(first, end)
                              ? nullptr
                              : reference.collectives.at(call->index());
      if (other == nullptr) continue;
      if (!calls_correspond(*call, *other) && ((call->is_of_fsdp() && call->module != nullptr) ||
                                               (paired.contains(call->site) && paired.contains(other->site))))
        first = call->index();
      if (calls_correspond(*call, *other)) paired.insert({call->site, other->site});
    }
  }
  return first;
}

// Gloo may fail on calls that are out of step before any differs in what is recorded.
std::uint64_t end_of_calls_before_failure(const Communicator& communicator) {
  std::uint64_t end = 0;
  for (const Member* member : communicator.members) {
    if (!member->process->has_ended() || member->process->ended_well()) continue;
    const auto& calls = member->collectives.calls;
    const auto open =
        std::ranges::find_if(calls, [](const Call* call) { return call->progress == trace::Progress::failed; });
    if (open != calls.end()) end = std::max(end, (*open)->index() + 1);
  }
  return end;
}

// Every call is compared with the first one seen at its index, so the cost is linear. A call also carries the digest of
// all before it, which shows a mismatch that the ring no longer holds.
std::optional<Root> find_first_mismatch(const Communicator& communicator, const FirstFailures& failures,
                                        const Tolerated& tolerated) {
  std::uint64_t first = kNever;
  RootKind kind = RootKind::mismatch;
  const bool trusts_digests = std::ranges::count(tolerated, &communicator, &Tolerated::value_type::second) == 0;
  std::unordered_map<std::uint64_t, const Call*> seen;
  for (const Member* member : communicator.members) {
    const std::uint64_t end = end_of_normal_calls(*member, failures);
    for (const Call* call : member->collectives.calls) {
      if (call->index() >= std::min(first, end)) break;
      const Call* other = seen.try_emplace(call->index(), call).first->second;
      const bool same_past = !trusts_digests || other->position.digest() == call->position.digest();
      if (same_past && calls_agree(*call, *other)) continue;
      if (tolerated.contains({call->site, &communicator}) && tolerated.contains({other->site, &communicator})) continue;
      first = call->index();
      kind = same_past ? RootKind::mismatch : RootKind::lost_mismatch;
    }
  }
  const std::optional<Root> unequal = find_unequal_splits(communicator, first, tolerated);
  if (unequal) std::tie(first, kind) = std::pair(kNever, RootKind::mismatch);
  const std::uint64_t end = unequal           ? unequal->index + 1
                            : first != kNever ? first
                                              : end_of_calls_before_failure(communicator);
  if (end > 0 && kind == RootKind::mismatch && trusts_digests) first = std::min(first, find_parting(communicator, end));
  return first == kNever ? unequal : std::optional(root_at(communicator, kind, first));
}

// Bytes stand for any type, and a sign makes no difference.
bool agree_in_bytes(const trace::Signature& left, const trace::Signature& right) {
  const bool has_types = bytes_of(left.type) > 1 && bytes_of(right.type) > 1;
  return in_bytes(left) == in_bytes(right) &&
         (!has_types || (left.count == right.count && is_floating(left.type) == is_floating(right.type)));
}

}  // namespace

bool calls_agree(const Call& left, const Call& right) {
  const BackendTraits& traits = left.member->communicator->traits();
  if (traits.functions_must_agree && left.function != right.function) return false;
  if (traits.compares_bytes) return agree_in_bytes(left.signature, right.signature);
  // Over NCCL a barrier is an all_reduce of one number, and only the Python function tells them apart.
  const bool functions_known = !left.function.empty() && !right.function.empty();
  const bool reduce_other_parameters = left.missing != right.missing && left.missing != nullptr &&
                                       right.missing != nullptr && left.module == right.module;
  return left.signature == right.signature && !reduce_other_parameters &&
         (!functions_known || (left.function == "barrier") == (right.function == "barrier"));
}

// DDP's Join makes DDP's calls from anywhere.
bool calls_correspond(const Call& left, const Call& right) {
  if (left.is_of_fsdp() && right.is_of_fsdp() && left.module != nullptr && right.module != nullptr)
    return left.module == right.module;
  const bool are_the_users = left.purpose == trace::Purpose::unknown && right.purpose == trace::Purpose::unknown;
  return !are_the_users || left.in_backward == right.in_backward;
}

// A mismatch follows from another if a process met the other first. Where two processes met them in opposite orders,
// the one found first stands.
std::vector<Root> find_mismatches(const Job& job, const Tolerated& tolerated) {
  FirstFailures failures;
  for (const Process& process : job.processes) {
    const auto failure = std::ranges::find_if(process.calls, &Call::is_lasting_failure);
    if (failure != process.calls.end()) failures[&process] = &*failure;
  }
  std::vector<Root> all;
  std::unordered_map<const Process*, std::uint64_t> earliest;
  for (const Communicator& communicator : job.communicators) {
    if (auto mismatch = find_first_mismatch(communicator, failures, tolerated)) all.push_back(std::move(*mismatch));
    std::ranges::move(find_unequal_transfers(communicator, tolerated), std::back_inserter(all));
  }
  for (const Root& root : all) {
    for (const Participant& participant : root.callers) {
      std::uint64_t& order = earliest.try_emplace(participant.process, participant.call->order).first->second;
      order = std::min(order, participant.call->order);
    }
  }
  std::vector<Root> roots;
  std::ranges::copy_if(all, std::back_inserter(roots), [&](const Root& root) {
    return std::ranges::all_of(root.callers, [&](const Participant& participant) {
      return earliest[participant.process] == participant.call->order;
    });
  });
  if (roots.empty() && !all.empty()) roots.push_back(all.front());
  return roots;
}

}  // namespace whyhang
