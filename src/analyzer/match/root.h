// A place where a job stops making progress for a reason of its own, rather than because of another such place.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <vector>

#include "analyzer/model/job.h"

namespace whyhang {

// A rank's part in a root.
struct Participant {
  const Process* process = nullptr;
  const Member* member = nullptr;  // null where no one communicator is concerned
  const Call* call = nullptr;      // null for an absent participant, and when the call has scrolled away
  const Wait* wait = nullptr;

  GlobalRank rank() const { return member != nullptr ? member->rank : process->rank; }
  const Site* site() const { return call != nullptr ? call->site : wait != nullptr ? wait->site : nullptr; }
  bool is_in_a_transfer() const { return call != nullptr && call->channel != nullptr; }
  bool is_on_device() const { return call != nullptr && call->stage != Stage::unknown; }
  bool is_in_background() const {
    return wait != nullptr ? wait->in_background : call != nullptr && call->in_background;
  }
  bool is_in_teardown() const { return wait != nullptr && trace::is_teardown(wait->kind); }
  Seconds waited() const {
    if (is_on_device()) return member->head.duration;
    return wait != nullptr ? wait->duration : call != nullptr ? call->age : 0;
  }
};
using Participants = std::vector<Participant>;

inline Ranks ranks_of(const Participants& participants) {
  Ranks ranks;
  for (const Participant& participant : participants) ranks.insert(ranks.end(), participant.rank());
  return ranks;
}

inline Seconds longest_wait(const Participants& participants) {
  return participants.empty() ? 0 : std::ranges::max_element(participants, {}, &Participant::waited)->waited();
}

// For an absent participant: it has ended well or closed the group, so its call will not come.
inline bool has_left_the_group(const Participant& participant) {
  return participant.process->ended_well() ||
         (participant.member->state == trace::CommunicatorState::closed && participant.process->life != Life::exited);
}

enum class RootKind : std::uint8_t {
  mismatch,        // the callers made different calls at one position
  lost_mismatch,   // their digests differ, at a position that has scrolled away
  unequal_sizes,   // the first caller sends another size than the second receives
  cycle,           // each caller waits for a call that another has yet to make
  absence,         // the callers wait for ranks that wait for nobody
  busy_device,     // the devices of the absent have not got past work of their own; the callers may be none
  reported_error,  // NCCL has failed for the callers, and nobody is missing
  no_progress,     // the callers wait, and nobody is missing
  death,           // the absent have ended for a reason of their own; the callers may be none
  group_conflict,  // the callers wait for a process group that the ranks do not define alike
};

constexpr std::string_view name_of(RootKind kind) {
  switch (kind) {
    case RootKind::mismatch: return "mismatch";
    case RootKind::lost_mismatch: return "lost_mismatch";
    case RootKind::unequal_sizes: return "unequal_sizes";
    case RootKind::cycle: return "cycle";
    case RootKind::absence: return "absence";
    case RootKind::busy_device: return "busy_device";
    case RootKind::reported_error: return "reported_error";
    case RootKind::no_progress: return "no_progress";
    case RootKind::death: return "death";
    case RootKind::group_conflict: return "group_conflict";
  }
  return {};
}

struct Root {
  RootKind kind{};
  bool proven = false;
  std::uint64_t index = 0;  // of a mismatch
  Participants callers;
  Participants absent;
  Participants bystanders;  // wait for any of the above, directly or through others
  const Job* job = nullptr;
  bool may_resolve = false;  // its shape is proven, but the program may get out of it, so it counts as a stall
  std::array<trace::Signature, 2> sizes{};  // of a transfer with unequal ones: as sent, and as received
  bool is_of_launch_order = false;          // a cycle that exists only if each GPU runs one NCCL kernel at a time
  bool rests_on_old_snapshots = false;

  bool is_certain() const { return proven && !may_resolve; }
  bool is_absence_for_good() const {
    return kind == RootKind::absence && std::ranges::all_of(absent, has_left_the_group);
  }
};

// A summary says too little of models and steps, so those are compared among the ranks that were read in full.
inline Root without_summaries(const Root& root) {
  Root sample{
      .kind = root.kind, .proven = root.proven, .index = root.index, .job = root.job, .may_resolve = root.may_resolve};
  const auto is_read = [](const Participant& participant) { return !participant.process->is_summary; };
  std::ranges::copy_if(root.callers, std::back_inserter(sample.callers), is_read);
  std::ranges::copy_if(root.absent, std::back_inserter(sample.absent), is_read);
  return sample;
}

}  // namespace whyhang
