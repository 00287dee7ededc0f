// Tells a job that went on after the loss of a communicator from one that ended because of it.
#pragma once

#include <algorithm>
#include <unordered_set>

#include "analyzer/model/job.h"

namespace whyhang {

// Over a network, NCCL reports at once that a peer has gone, so such a rank may never be seen to wait for it.
inline bool has_ended_at_a_remote_error(const Member& member) {
  return member.error == kRemoteError && member.process->has_ended() && !member.process->ended_well();
}

// Whether the process left this communicator and then finished a call on one that it had not used before. Calls on its
// other communicators prove nothing: an abort frees whatever was queued behind the stuck call.
inline bool was_replaced(const Member& member) {
  if (member.state == trace::CommunicatorState::open) return false;
  const std::vector<Call>& calls = member.process->calls;
  const auto afterwards = std::ranges::find(calls.rbegin(), calls.rend(), &member, &Call::member).base();
  if (afterwards == calls.begin()) return !calls.empty();  // all its calls have scrolled away
  std::unordered_set<const Member*> used_before;
  for (auto call = calls.begin(); call != afterwards; ++call) used_before.insert(call->member);
  return std::any_of(afterwards, calls.end(), [&](const Call& call) {
    return call.progress == trace::Progress::finished && !used_before.contains(call.member);
  });
}

}  // namespace whyhang
