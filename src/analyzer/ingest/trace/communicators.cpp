#include "analyzer/ingest/trace/communicators.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <span>
#include <unordered_map>

#include "analyzer/ingest/common/torch_names.h"

namespace whyhang {
namespace {

using Members = std::span<const Membership* const>;

// Members that were matched wrongly would look like a mismatch, so in doubt they stay apart.
bool belong_together(Members members, const Job& job) {
  const Membership& first = *members.front();
  const auto everyone = std::max<std::size_t>(job.world_size, job.processes.size());
  if (first.identity == 0 || (first.has_weak_identity && static_cast<std::size_t>(first.size) < everyone)) return false;
  std::vector<bool> is_taken(first.size);
  for (const Membership* membership : members) {
    const auto place = static_cast<std::int32_t>(membership->place);
    if (membership->size != first.size || place < 0 || place >= first.size || is_taken[place]) return false;
    is_taken[place] = true;
  }
  return true;
}

void add_communicator(Members members, Job& job) {
  Communicator& communicator = job.communicators.emplace_back();
  communicator.backend = members.front()->backend;
  communicator.other_backend = members.front()->backend_name;
  communicator.size = members.front()->size;
  std::vector<std::pair<MemberRank, const Member*>> by_place;
  by_place.reserve(members.size());
  for (const Membership* membership : members) {
    membership->member->communicator = &communicator;
    by_place.emplace_back(membership->place, membership->member);
    if (communicator.name.empty())
      communicator.name = membership->is_of_a_group ? name_group(membership->name, membership->description)
                                                    : std::string(membership->name);
  }
  std::ranges::sort(by_place);
  communicator.members.reserve(members.size());
  for (const auto& [place, member] : by_place) communicator.members.push_back(member);
  if (!communicator.name.empty()) return;
  Ranks ranks;
  for (const Member* member : communicator.members) ranks.insert(member->rank);
  communicator.name = "the communicator of " + name_ranks(ranks);
}

}  // namespace

void join_communicators(const Memberships& memberships, Job& job) {
  std::unordered_map<std::uint64_t, std::uint64_t> identity_of_alias;
  for (const Membership& membership : memberships | std::views::join) {
    if (membership.alias != 0) identity_of_alias[membership.alias] = membership.identity;
  }
  std::unordered_map<std::uint64_t, std::vector<const Membership*>> gathered;
  for (const Membership& membership : memberships | std::views::join) {
    const auto aliased = identity_of_alias.find(membership.identity);
    gathered[aliased == identity_of_alias.end() ? membership.identity : aliased->second].push_back(&membership);
  }
  const std::map by_identity(std::make_move_iterator(gathered.begin()), std::make_move_iterator(gathered.end()));
  for (const auto& [identity, members] : by_identity) {
    if (belong_together(members, job)) {
      add_communicator(members, job);
      continue;
    }
    for (const Membership* const& membership : members) add_communicator({&membership, 1}, job);
    job.notices.insert(fmt::format("calls on some {} communicators are not matched, since their members cannot be told",
                                   name_of(members.front()->backend)));
  }
}

}  // namespace whyhang
