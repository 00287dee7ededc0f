#include "analyzer/ingest/trace/communicators.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <span>

namespace whyhang {
namespace {

using Memberships = std::span<const Membership* const>;

// Members that were matched wrongly would look like a mismatch, so in doubt they stay apart.
bool belong_together(Memberships members, const Job& job) {
  const trace::CommunicatorEntry& first = members.front()->entry;
  const auto everyone = std::max<std::size_t>(job.world_size, job.processes.size());
  if (first.identity == 0 || (first.weak_identity != 0 && static_cast<std::size_t>(first.size) < everyone))
    return false;
  std::set<std::int32_t> places;
  return std::ranges::all_of(members, [&](const Membership* membership) {
    const trace::CommunicatorEntry& entry = membership->entry;
    return entry.size == first.size && entry.rank >= 0 && entry.rank < entry.size && places.insert(entry.rank).second;
  });
}

void add_communicator(Memberships members, Job& job) {
  Communicator& communicator = job.communicators.emplace_back();
  communicator.backend = members.front()->entry.backend;
  communicator.other_backend = members.front()->backend_name;
  communicator.size = members.front()->entry.size;
  Ranks ranks;
  for (const Membership* membership : members) {
    membership->member->communicator = &communicator;
    communicator.members.push_back(membership->member);
    ranks.insert(membership->member->rank);
    if (communicator.name.empty()) communicator.name = membership->group_name;
  }
  std::ranges::sort(communicator.members, {}, &Member::place);
  if (communicator.name.empty()) communicator.name = "the communicator of " + name_ranks(ranks);
}

}  // namespace

void join_communicators(const std::vector<Membership>& memberships, Job& job) {
  std::map<std::uint64_t, std::uint64_t> identity_of_alias;
  for (const Membership& membership : memberships) {
    if (membership.entry.alias != 0) identity_of_alias[membership.entry.alias] = membership.entry.identity;
  }
  std::map<std::uint64_t, std::vector<const Membership*>> by_identity;
  for (const Membership& membership : memberships) {
    const auto aliased = identity_of_alias.find(membership.entry.identity);
    by_identity[aliased == identity_of_alias.end() ? membership.entry.identity : aliased->second].push_back(
        &membership);
  }
  for (const auto& [identity, members] : by_identity) {
    if (belong_together(members, job)) {
      add_communicator(members, job);
      continue;
    }
    for (const Membership* const& membership : members) add_communicator({&membership, 1}, job);
    job.notices.insert(fmt::format("calls on some {} communicators are not matched, since their members cannot be told",
                                   name_of(members.front()->entry.backend)));
  }
}

}  // namespace whyhang
