// A report is one instant of a job that may be running well. A process that does not answer is a fault at once; counts
// that differ are one only if an earlier report shows the same.
#include "analyzer/ingest/ras_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/ingest/limits.h"

namespace whyhang {
namespace {

using ProcessName = std::pair<std::string, std::uint32_t>;

class RasAccount {
 public:
  // A rank is its place in a communicator of all.
  explicit RasAccount(const RasReport& report) : report_(report), account_{.world_size = report.world_size} {
    std::set<ProcessName> processes;
    for (const auto& [hash, communicator] : report.communicators) {
      for (const auto& [place, member] : communicator.members) {
        if (member.pid != 0) processes.emplace(member.host, member.pid);
      }
    }
    account_.world_size = std::max(account_.world_size, static_cast<std::int32_t>(processes.size()));
    for (const auto& [hash, communicator] : report.communicators) {
      for (const auto& [place, member] : communicator.members) {
        if (spans_the_job(communicator) && member.pid != 0)
          ranks_.try_emplace({member.host, member.pid}, GlobalRank{place});
      }
    }
    for (std::int32_t rank = 0; rank < account_.world_size; ++rank)
      account_.testimonies.push_back({.source = Source::ras, .origin = report.origin, .rank = GlobalRank{rank}});
    for (const auto& [name, rank] : ranks_) std::tie(witness(rank).host, witness(rank).pid) = name;
  }

  void add_losses() {
    std::map<std::pair<std::optional<GlobalRank>, ProcessName>, ComplaintKind> losses;
    std::set<ProcessName> placed;
    for (const auto& [hash, communicator] : report_.communicators) {
      for (auto [place, member] : communicator.members) {
        // Text says that processes are lost, and apart from that which ranks are missing.
        const auto listed = std::ranges::find_if(report_.lost_processes, [&](const RasMember& lost) {
          return lost.pid == member.pid && lost.host == member.host;
        });
        if (member.is_missing && !member.loss)
          member.loss = listed != report_.lost_processes.end() ? listed->loss : report_.loss;
        if (member.loss && member.pid == 0 && report_.lost_processes.size() == 1)
          std::tie(member.host, member.pid) = std::tie(report_.lost_processes[0].host, report_.lost_processes[0].pid);
        const std::optional<GlobalRank> rank = rank_of(communicator, place, member);
        if (!member.loss || (!rank && member.pid == 0)) continue;
        losses[{rank, {member.host, member.pid}}] = *member.loss;
        if (rank) placed.emplace(member.host, member.pid);
      }
    }
    for (const RasMember& lost : losses.empty() ? report_.lost_processes : std::vector<RasMember>{})
      losses[{std::nullopt, {lost.host, lost.pid}}] = *lost.loss;
    for (const auto& [who, kind] : losses) {
      if (!who.first && placed.contains(who.second)) continue;
      account_.complaints.push_back(
          {{.kind = kind, .rank = who.first, .host = who.second.first, .pid = who.second.second}});
    }
    if (losses.empty() && report_.loss)
      account_.notices.emplace("ncclras misses processes that it does not name; run it with -v");
  }

  void add_communicator(const std::string& hash, const RasCommunicator& communicator, bool stands_still) {
    std::map<std::int32_t, RasMember> members = communicator.members;
    const bool has_counts =
        std::ranges::any_of(members, [](const auto& member) { return member.second.launched.has_value(); });
    const bool has_error = std::ranges::any_of(members, [](const auto& member) { return member.second.error != 0; });
    std::set<std::uint64_t> counts;
    for (std::int32_t place = 0; has_counts && place < communicator.size; ++place) {
      RasMember& member = members[place];
      if (!member.is_missing)
        counts.insert(*(member.launched = member.launched.value_or(communicator.launched_by_the_rest)));
    }
    const bool is_stuck = counts.size() > 1 && stands_still;
    if (counts.size() > 1 && !stands_still) {
      account_.notices.emplace(
          "ncclras counts different numbers of calls, as it does in a job that runs; append a second report to the "
          "same file, some seconds later");
    }
    for (const auto& [place, member] : members) {
      const std::optional<GlobalRank> rank = rank_of(communicator, place, member);
      if (!rank && (is_stuck || has_error))
        account_.notices.emplace(
            "ncclras shows trouble in a communicator whose global ranks it does not give; run it with -f json");
      if (!rank || member.is_missing || (!is_stuck && !has_error)) continue;
      Testimony& own = witness(*rank);
      const std::uint64_t issued = is_stuck ? std::min(*member.launched, *counts.begin() + 1) : 0;
      if (is_stuck && issued > *counts.begin())
        own.calls.push_back({.index = issued - 1,
                             .group = static_cast<std::uint32_t>(own.groups.size()),
                             .progress = trace::Progress::pending});
      own.groups.push_back({.key = hash,
                            .description = hash.substr(0, hash.find(' ')),
                            .backend = trace::Backend::nccl,
                            .place = MemberRank{place},
                            .size = communicator.size,
                            .issued = issued,
                            .error = member.error});
    }
  }

  Account take() { return std::move(account_); }

 private:
  bool spans_the_job(const RasCommunicator& communicator) const {
    return communicator.size == account_.world_size && communicator.size > 0;
  }
  Testimony& witness(GlobalRank rank) { return account_.testimonies[static_cast<std::size_t>(rank)]; }

  std::optional<GlobalRank> rank_of(const RasCommunicator& communicator, std::int32_t place,
                                    const RasMember& member) const {
    if (spans_the_job(communicator)) return GlobalRank{place};
    const auto found = ranks_.find({member.host, member.pid});
    return found == ranks_.end() ? std::nullopt : std::optional(found->second);
  }

  const RasReport& report_;
  Account account_;
  std::map<ProcessName, GlobalRank> ranks_;
};

}  // namespace

void check_claimed_ranks(const RasReport& report) {
  std::int64_t named = 0;
  std::int64_t claimed = 0;
  for (const auto& [hash, communicator] : report.communicators) {
    named += std::ssize(communicator.members);
    claimed += communicator.size;
  }
  if (report.world_size - named > kMostUnnamedRasRanks || claimed - named > kMostRanks)
    throw InputError(fmt::format(
        "counts more than {} ranks that it does not name, which is the limit; give the whole output of ncclras -f json",
        kMostUnnamedRasRanks));
}

Account account_of_ras(std::vector<RasReport> reports) {
  if (reports.empty()) return {};
  for (RasReport& report : reports) {
    for (auto& [hash, communicator] : report.communicators)
      std::erase_if(communicator.members,
                    [&](const auto& member) { return communicator.size != 0 && member.first >= communicator.size; });
  }
  std::ranges::stable_sort(reports, {}, &RasReport::time);
  const RasReport& last = reports.back();
  const auto earlier = std::ranges::find_if(reports.rbegin() + 1, reports.rend(), [&](const RasReport& report) {
    // Text has no time, so another file with the same text may be a copy.
    return last.time.empty() ? report.origin == last.origin : !report.time.empty() && report.time != last.time;
  });
  // Progress anywhere means that the ranks which are behind may still come.
  const bool stands_still = earlier != reports.rend() && earlier->communicators == last.communicators;
  RasAccount account(last);
  account.add_losses();
  for (const auto& [hash, communicator] : last.communicators)
    account.add_communicator(hash, communicator, stands_still);
  return account.take();
}

}  // namespace whyhang
