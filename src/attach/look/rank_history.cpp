#include "attach/look/rank_history.h"

#include <algorithm>
#include <unordered_map>

namespace whyhang::attach {
namespace {

void keep_agreed_calls(Look& look, const Look& before) {
  std::unordered_map<std::uint64_t, trace::Signature> earlier;
  const auto key = [](const TorchGroup& group, const GroupCall& call) {
    return trace::Hash().add(group.object).add(call.identity).add(call.index).value();
  };
  for (const TorchGroup& group : before.groups) {
    for (const GroupBackend& backend : group.backends) {
      for (const GroupCall& call : backend.calls) earlier[key(group, call)] = call.signature;
    }
  }
  for (TorchGroup& group : look.groups) {
    for (GroupBackend& backend : group.backends) {
      std::erase_if(backend.calls, [&](const GroupCall& call) {
        const auto found = earlier.find(key(group, call));
        return found == earlier.end() || found->second != call.signature;
      });
    }
  }
}

}  // namespace

void RankHistory::add(Look look) {
  const std::uint64_t now = look.time_ns;
  const bool is_first = first_look_ns == 0;
  if (is_first) first_look_ns = now;
  is_quiet = !is_first && look.progress() == previous_.progress();
  if (!is_quiet) {
    has_made_progress = !is_first;
    quiet_since_ns = now;
    activity = {};
  }
  for (const ThreadLook& thread : look.threads) {
    ThreadHistory& history = threads[thread.id];
    const auto before = std::ranges::find(previous_.threads, thread.id, &ThreadLook::id);
    const bool stands = before != previous_.threads.end() && key_of(before->frames) == key_of(thread.frames);
    if (!stands) history.same_stack_since_ns = now;
    if (!stands || !thread.is_blocked() || before->processor_ns != thread.processor_ns) history.asleep_since_ns = now;
    history.has_moved = is_quiet && (history.has_moved || !stands);
  }
  agreed = look;
  keep_agreed_calls(agreed, previous_);
  std::erase_if(agreed.models, [&](const DdpModel& model) { return std::ranges::count(previous_.models, model) == 0; });
  // A check also fails if its object changes meanwhile.
  std::erase_if(agreed.notices,
                [&](const std::string& notice) { return !is_quiet || !previous_.notices.contains(notice); });
  previous_ = std::move(look);
}

}  // namespace whyhang::attach
