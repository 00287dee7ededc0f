// A process that drives several devices can wait for itself.
#include <algorithm>
#include <set>

#include "analyzer/match/launch_order.h"

namespace whyhang {
namespace {

// A device that has never been used belongs to the thread that waits only if the process has no other.
bool is_served_by_waiter(const Member& idle, const Call& call) {
  const Process& process = *idle.process;
  const auto thread = std::ranges::find(process.threads, call.thread, &Thread::slot);
  if (&process != call.member->process || thread == process.threads.end() || !thread->wait) return false;
  return idle.users == 0 ? process.threads.size() == 1 : idle.users == std::uint64_t{1} << (call.thread % 64U);
}

}  // namespace

std::optional<OwnDevices> find_own_devices(const Root& root) {
  if (root.kind != RootKind::cycle && root.kind != RootKind::absence) return std::nullopt;
  const auto waiter =
      std::ranges::find_if(root.callers, [](const Participant& participant) { return participant.call != nullptr; });
  if (waiter == root.callers.end()) return std::nullopt;
  const Call& call = *waiter->call;
  OwnDevices devices{.waiter = &*waiter};
  std::set<const Process*> callers;
  for (const Member* member : waiter->member->communicator->members) {
    if (call.channel != nullptr && member != call.member && call.channel->peer != member->place) continue;
    const bool has_called = call.channel != nullptr ? member == call.member : member->issued() > call.index();
    (has_called ? devices.called : devices.idle).push_back(member);
    if (has_called) callers.insert(member->process);
  }
  // One that is held up in another call is not idle.
  const auto is_own = [&](const Member* member) {
    return callers.contains(member->process) && std::ranges::count(root.callers, member->rank, &Participant::rank) <=
                                                    (member->rank == waiter->rank() ? 1 : 0);
  };
  if (devices.idle.empty() || !std::ranges::all_of(devices.idle, is_own)) return std::nullopt;
  devices.is_ungrouped = !call.grouped && std::ranges::any_of(devices.idle, [&](const Member* idle) {
    return is_served_by_waiter(*idle, call);
  });
  return devices;
}

}  // namespace whyhang
