// From outside, a call's root is known only while a thread is in it, and its size only from Flight Recorder. What is
// not known must not look like a difference.
#include <algorithm>
#include <map>

#include "analyzer/ingest/trace/communicators.h"

namespace whyhang {
namespace {

// A call that lacks the value takes the one that the others agree on. If they do not agree, it is on no side.
template <typename Value>
void complete(std::vector<Call*>& calls, Value trace::Signature::* field) {
  const Value unknown = trace::Signature{}.*field;
  std::map<trace::Operation, std::set<Value>> known;
  for (const Call* call : calls) {
    if (call->signature.*field != unknown) known[call->signature.operation].insert(call->signature.*field);
  }
  std::erase_if(calls, [&](Call* call) {
    const std::set<Value>& values = known[call->signature.operation];
    if (call->signature.*field != unknown || values.empty()) return false;
    if (values.size() == 1) call->signature.*field = *values.begin();
    return values.size() > 1;
  });
}

// A member that has got through the call is on the side of the one with which it has exchanged data.
void take_roots_of_partners(const std::vector<Call*>& calls) {
  std::map<MemberRank, std::set<std::int32_t>> roots;
  for (const Call* call : calls) {
    if (call->partner != trace::kNoPeer && call->signature.peer != trace::kNoPeer)
      roots[MemberRank{call->partner}].insert(call->signature.peer);
  }
  for (Call* call : calls) {
    const auto found = roots.find(call->member->place);
    if (found != roots.end() && found->second.size() == 1 && call->signature.peer == trace::kNoPeer)
      call->signature.peer = *found->second.begin();
  }
}

}  // namespace

void complete_attached_calls(Job& job) {
  std::map<std::pair<const Communicator*, std::uint64_t>, std::vector<Call*>> by_position;
  for (Process& process : job.processes) {
    if (!process.is_attached()) continue;
    for (Call& call : process.calls) {
      if (call.channel == nullptr) by_position[{call.member->communicator, call.index()}].push_back(&call);
    }
  }
  std::set<const Call*> kept;
  for (auto& [position, calls] : by_position) {
    take_roots_of_partners(calls);
    complete(calls, &trace::Signature::peer);
    complete(calls, &trace::Signature::count);
    complete(calls, &trace::Signature::type);
    kept.insert(calls.begin(), calls.end());
  }
  for (Process& process : job.processes) {
    if (!process.is_attached()) continue;
    for (Member& member : process.members)
      std::erase_if(member.collectives.calls, [&](const Call* call) { return !kept.contains(call); });
  }
}

}  // namespace whyhang
