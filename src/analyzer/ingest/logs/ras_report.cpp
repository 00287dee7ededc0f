// A report is one instant of a job that may be running well. A process that does not answer is a fault at once; counts
// that differ are one only if an earlier report shows the same.
#include "analyzer/ingest/logs/ras_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analyzer/ingest/common/torch_names.h"
#include "analyzer/ingest/io/limits.h"
#include "analyzer/model/words.h"

namespace whyhang {
namespace {

using ProcessName = std::pair<std::string, std::uint32_t>;

std::uint64_t total_of(const RasCounts& counts) {
  std::uint64_t total = 0;
  for (const auto& [operation, count] : counts) total += count;
  return total;
}

// "1 more all_gather". Empty if there is none.
std::string describe_surplus(const RasCounts& own, const RasCounts& other) {
  std::vector<std::string> parts;
  for (const auto& [operation, count] : own) {
    const auto found = other.find(operation);
    const std::uint64_t surplus = count - std::min(count, found == other.end() ? 0 : found->second);
    const trace::Operation known = operation_named(operation);
    if (surplus > 0)
      parts.push_back(
          fmt::format("{} more {}", surplus, known == trace::Operation::unknown ? operation : name_of(known)));
  }
  return list_some(parts);
}

// The places that have each set of counts, the commonest first.
using RasSides = std::vector<std::pair<RasCounts, std::vector<std::int32_t>>>;

RasSides sides_of(const RasCommunicator& communicator) {
  std::map<RasCounts, std::vector<std::int32_t>> places;
  for (std::int32_t place = 0; place < communicator.size && !communicator.lacks_counts; ++place) {
    const auto member = communicator.members.find(place);
    if (member == communicator.members.end()) {
      if (!communicator.launched_by_the_rest.empty()) places[communicator.launched_by_the_rest].push_back(place);
    } else if (!member->second.is_missing) {
      RasCounts counts = member->second.launched;
      counts.insert(communicator.launched_by_the_rest.begin(), communicator.launched_by_the_rest.end());
      places[counts].push_back(place);
    }
  }
  RasSides sides(places.begin(), places.end());
  std::ranges::stable_sort(sides, std::greater{}, [](const auto& side) { return side.second.size(); });
  return sides;
}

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
      account_.observations.push_back({.source = Source::ras, .origin = report.origin, .rank = GlobalRank{rank}});
    for (const auto& [name, rank] : ranks_) std::tie(observation(rank).host, observation(rank).pid) = name;
  }

  void add_losses() {
    std::map<std::pair<std::optional<GlobalRank>, ProcessName>, ReportedFaultKind> losses;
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
      account_.reported_faults.push_back(
          {{.kind = kind, .rank = who.first, .host = who.second.first, .pid = who.second.second}});
    }
    if (losses.empty() && report_.loss)
      account_.notices.emplace("ncclras misses processes that it does not name; run it with -v");
  }

  void add_communicator(const std::string& hash, const RasCommunicator& communicator, bool stands_still) {
    const RasSides sides = sides_of(communicator);
    if (add_mismatch(communicator, sides)) return;
    if (communicator.lacks_counts)
      account_.notices.emplace(
          "ncclras counts different numbers of calls for ranks that it does not name; run it with -f json");
    const auto any = [&](auto condition) {
      return std::ranges::any_of(communicator.members | std::views::values, condition);
    };
    const bool has_error = any([](const RasMember& member) { return member.error != 0; });
    const bool is_starting = any([](const RasMember& member) { return member.is_starting; });
    const bool is_under_way = is_starting || sides.size() > 1;
    if (is_under_way && !stands_still) {
      account_.notices.insert(fmt::format(
          "ncclras {}, as it does in a job that runs; append a second report to the same file, some seconds later",
          is_starting ? "shows a communicator that is still being created" : "counts different numbers of calls"));
    }
    const bool is_stuck = is_under_way && stands_still;
    if (!is_stuck && !has_error) return;

    std::map<std::int32_t, std::uint64_t> totals;
    for (const auto& [place, member] : communicator.members) {
      if (!member.is_missing) totals[place] = 0;
    }
    for (const auto& [counts, places] : sides) {
      for (const std::int32_t place : places) totals[place] = is_stuck ? total_of(counts) : 0;
    }
    const std::uint64_t fewest = totals.empty() ? 0 : std::ranges::min(totals | std::views::values);
    for (const auto& [place, total] : totals) {
      const RasMember& member = member_at(communicator, place);
      const std::optional<GlobalRank> rank = rank_of(communicator, place, member);
      if (!rank) {
        account_.notices.emplace(
            "ncclras shows trouble in a communicator whose global ranks it does not give; run it with -f json");
        continue;
      }
      Observation& own = observation(*rank);
      // All members have begun a creation by the time that ncclras lists it.
      const std::uint64_t issued = is_starting && is_stuck ? 1 : std::min(total, fewest + 1);
      if (is_stuck && (is_starting ? member.is_starting : issued > fewest)) {
        own.calls.push_back({.index = issued - 1,
                             .group = static_cast<std::uint32_t>(own.groups.size()),
                             .stack = static_cast<std::uint32_t>(own.stacks.size()),
                             .progress = trace::Progress::pending});
        own.stacks.push_back({.function = is_starting ? "the creation of a communicator" : ""});
      }
      own.groups.push_back({.key = hash,
                            .description = hash.substr(0, hash.find(' ')),
                            .backend = backend_named("nccl"),
                            .place = MemberRank{place},
                            .size = communicator.size,
                            .issued = issued,
                            .error = member.error});
    }
  }

  Account take() { return std::move(account_); }

 private:
  static const RasMember& member_at(const RasCommunicator& communicator, std::int32_t place) {
    static const RasMember unnamed;
    const auto found = communicator.members.find(place);
    return found == communicator.members.end() ? unnamed : found->second;
  }

  // Of two ranks that make the same calls, the one ahead has no fewer of any kind. So where each has more of some kind,
  // one report is a proof.
  bool add_mismatch(const RasCommunicator& communicator, const RasSides& sides) {
    constexpr std::size_t kMaxSidesTried = 16;
    const auto add_side = [&](const auto& side, const RasCounts& other, bool is_majority) {
      const std::string surplus = describe_surplus(side.first, other);
      for (const std::int32_t place : side.second) {
        const RasMember& member = member_at(communicator, place);
        const std::optional<GlobalRank> rank = rank_of(communicator, place, member);
        if (!rank && member.pid == 0 && !is_majority) continue;
        account_.reported_faults.push_back({{.kind = ReportedFaultKind::other_collectives,
                                             .rank = rank,
                                             .host = member.host,
                                             .pid = member.pid,
                                             .text = surplus,
                                             .is_majority = is_majority}});
      }
    };
    for (const auto& usual : sides | std::views::take(kMaxSidesTried)) {
      const RasCounts* odd = nullptr;
      for (const auto& side : sides) {
        if (describe_surplus(side.first, usual.first).empty() || describe_surplus(usual.first, side.first).empty())
          continue;
        odd = odd != nullptr ? odd : &side.first;
        add_side(side, usual.first, false);
      }
      if (odd == nullptr) continue;
      add_side(usual, *odd, 2 * std::ssize(usual.second) > communicator.size);
      return true;
    }
    return false;
  }

  bool spans_the_job(const RasCommunicator& communicator) const {
    return communicator.size == account_.world_size && communicator.size > 0;
  }
  Observation& observation(GlobalRank rank) {
    WHYHANG_ASSERT(static_cast<std::size_t>(rank) < account_.observations.size());
    return account_.observations[static_cast<std::size_t>(rank)];
  }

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
  if (report.world_size - named > kMaxUnnamedRasRanks || claimed - named > kMaxRanks)
    throw InputError(fmt::format(
        "counts more than {} ranks that it does not name, which is the limit; give the whole output of ncclras -f json",
        kMaxUnnamedRasRanks));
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
