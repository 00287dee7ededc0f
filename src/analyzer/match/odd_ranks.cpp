#include "analyzer/match/odd_ranks.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "analyzer/match/collectives.h"

namespace whyhang {
namespace {

bool in_same_camp(const Party& left, const Party& right, RootKind kind) {
  if (left.call == nullptr || right.call == nullptr) return left.call == right.call;
  if (kind == RootKind::lost_mismatch) return left.call->position.digest() == right.call->position.digest();
  return left.member->communicator == right.member->communicator && calls_agree(*left.call, *right.call);
}

template <typename IsCulprit>
Blame blame(const std::vector<Camp>& camps, std::string reason, const IsCulprit& is_culprit) {
  Blame result{.reason = std::move(reason)};
  for (const Camp& camp : camps) {
    for (const Party& party : camp) (is_culprit(camp, party) ? result.culprits : result.others).push_back(party);
  }
  return result;
}

const Replica* replica_in(const Process& process, std::uint64_t identity) {
  const auto found = std::ranges::find(process.replicas, identity, &Replica::identity);
  return found == process.replicas.end() ? nullptr : &*found;
}

// Some ranks are still reducing a model's buckets, and the others have left out more reductions than they.
std::optional<Blame> by_anomaly(const std::vector<Camp>& camps, Occurrences Replica::* anomaly, std::string_view what) {
  const auto reducing = std::ranges::find_if(camps, [](const Camp& camp) {
    const Call* call = camp.front().call;
    return call != nullptr && call->purpose == trace::Purpose::bucket && call->replica != nullptr;
  });
  if (reducing == camps.end()) return std::nullopt;
  const std::uint64_t model = reducing->front().call->replica->identity;
  const auto occurrences = [&](const Party& party) {
    const Replica* replica = replica_in(*party.process, model);
    return replica == nullptr ? Occurrences{} : replica->*anomaly;
  };
  std::uint32_t usual = 0;
  for (const Party& party : *reducing) usual = std::max(usual, occurrences(party).count);
  Blame result = blame(camps, "", [&](const Camp&, const Party& party) { return occurrences(party).count > usual; });
  if (result.culprits.empty()) return std::nullopt;
  const Occurrences first = occurrences(result.culprits.front());
  result.origin = first.first_site;
  result.reason =
      fmt::format("{} had {} {} {}, first at step {}; {} had {}", name_ranks(ranks_of(result.culprits)), first.count,
                  first.count == 1 ? "step" : "steps", what, first.first_step, name_ranks(ranks_of(*reducing)), usual);
  return result;
}

bool is_repeat_of(const Call& left, const Call& right) {
  return left.site == right.site && left.member == right.member && left.signature == right.signature &&
         left.bucket == right.bucket;
}

// A habit is a call that has always, and at least twice, been followed by one and the same call. None without one.
std::optional<bool> kept_habit(const Party& party) {
  const std::vector<Call>& calls = party.process->calls;
  const std::size_t position = party.call != nullptr ? party.call - calls.data() : calls.size();
  if (position == 0) return std::nullopt;
  const Call* usual = nullptr;
  int repeats = 0;
  for (std::size_t earlier = 0; earlier + 1 < position; ++earlier) {
    if (!is_repeat_of(calls[earlier], calls[position - 1])) continue;
    if (usual != nullptr && !is_repeat_of(*usual, calls[earlier + 1])) return std::nullopt;
    usual = &calls[earlier + 1];
    ++repeats;
  }
  if (repeats < 2) return std::nullopt;
  return party.call != nullptr && is_repeat_of(*usual, *party.call);
}

std::optional<Blame> by_habit(const std::vector<Camp>& camps) {
  const Camp* steady = nullptr;
  for (const Camp& camp : camps) {
    const std::optional<bool> kept = kept_habit(camp.front());
    const bool unanimous = std::ranges::all_of(camp, [&](const Party& party) { return kept_habit(party) == kept; });
    if (!kept || !unanimous || (*kept && steady != nullptr)) return std::nullopt;
    if (*kept) steady = &camp;
  }
  if (steady == nullptr) return std::nullopt;
  Blame result = blame(camps, "", [&](const Camp& camp, const Party&) { return &camp != steady; });
  result.reason = fmt::format("until now {} had always done as {} did at this point",
                              name_ranks(ranks_of(result.culprits)), name_ranks(ranks_of(*steady)));
  return result;
}

}  // namespace

std::vector<Camp> split_into_camps(const Parties& parties, RootKind kind) {
  std::vector<Camp> camps;
  for (const Party& party : parties) {
    const auto own =
        std::ranges::find_if(camps, [&](const Camp& camp) { return in_same_camp(camp.front(), party, kind); });
    (own == camps.end() ? camps.emplace_back() : *own).push_back(party);
  }
  std::ranges::stable_sort(camps, std::greater{}, &Camp::size);
  return camps;
}

Blame pick_odd_ranks(const std::vector<Camp>& camps, std::size_t unheard) {
  if (auto found = by_anomaly(camps, &Replica::without_backward, "with a forward and no backward")) return *found;
  if (auto found = by_anomaly(camps, &Replica::no_sync, "under no_sync")) return *found;
  if (camps.size() > 1 && camps[0].size() > camps[1].size() + unheard) {
    return blame(camps, "", [&](const Camp& camp, const Party&) { return &camp != camps.data(); });
  }
  if (auto found = camps.size() > 1 ? by_habit(camps) : std::nullopt) return *found;
  return blame(camps, "nothing recorded shows which side is wrong", [](const Camp&, const Party&) { return true; });
}

}  // namespace whyhang
