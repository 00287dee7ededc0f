#include "analyzer/barrier/parties.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "analyzer/model/words.h"

namespace whyhang::barrier {
namespace {

constexpr std::size_t kMaxParties = 5;
constexpr std::size_t kMaxSkips = 2;

// "warp 3", "warps 0-3, 8"
std::string name_numbered(std::string_view noun, const std::set<std::uint32_t>& numbers) {
  std::vector<std::string> runs;
  for (const std::uint32_t first : numbers) {
    if (numbers.contains(first - 1)) continue;
    std::uint32_t last = first;
    while (numbers.contains(last + 1)) ++last;
    runs.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
  }
  return fmt::format("{}{} {}", noun, numbers.size() == 1 ? "" : "s", fmt::join(runs, ", "));
}

class PartyWording {
 public:
  PartyWording(Wording& words, const Kernel& kernel, const Counterexample& counterexample)
      : words_(words),
        kernel_(kernel),
        fault_(counterexample.fault),
        warps_per_block_(warps_in_block({.block = counterexample.block})) {}

  // Blocks are counted within the cluster, or within the grid if that is what was replayed.
  std::string name_warps(const std::vector<std::uint32_t>& warps) const {
    std::map<std::uint32_t, std::set<std::uint32_t>> by_block;
    for (const std::uint32_t warp : warps) by_block[warp / warps_per_block_].insert(warp % warps_per_block_);
    if (fault_.blocks_together == 1) return name_numbered("warp", by_block[0]);
    std::map<std::set<std::uint32_t>, std::set<std::uint32_t>> alike;
    for (const auto& [block, own] : by_block) alike[own].insert(block);
    std::vector<std::string> names;
    names.reserve(alike.size());
    for (const auto& [own, blocks] : alike)
      names.push_back(name_numbered("warp", own) + " of " + name_numbered("block", blocks));
    return fmt::format("{}", fmt::join(names, " and "));
  }

  std::string describe(const Party& party, std::string_view how_long) {
    const bool is_one = party.warps.size() == 1;
    const std::string warps = name_warps(party.warps);
    if (!party.sync) return fmt::format("{} {} left the kernel", warps, is_one ? "has" : "have");
    const Sync& sync = kernel_.syncs[*party.sync];
    const std::string waiting = warps + (is_one ? " waits" : " wait");
    return fmt::format("{}{} at the {}{}{}", waiting, how_long, sync.name,
                       words_.locate(sync.place, Role::waiting, waiting), describe_lack(party, sync));
  }

  std::string describe_skip(const Party& party) {
    const std::string warps = name_warps(party.warps);
    return fmt::format(
        "{} went round a barrier{}", warps,
        words_.locate(kernel_.blocks[*party.last_skip].place, Role::culprit, warps + " went round a barrier"));
  }

  std::string describe_race() {
    const auto where = [&](const Event& event) {
      return fmt::format("the {}{}", kernel_.syncs[event.sync].name, words_.locate(kernel_.syncs[event.sync].place));
    };
    const auto [first, second] = fault_.is_held_back ? std::pair(fault_.race->second, fault_.race->first)
                                                     : std::pair(fault_.race->first, fault_.race->second);
    return fmt::format(
        "{} can get to {} before {} gets to {}; the warps then come to the barrier in the order "
        "{}",
        name_warps({first.warp}), where(first), name_warps({second.warp}), where(second),
        fmt::join(fault_.order, ", "));
  }

 private:
  std::string describe_lack(const Party& party, const Sync& sync) const {
    switch (sync.kind) {
      case Sync::Kind::spin: return fmt::format(", which keeps reading {}", party.value);
      case Sync::Kind::set_registers:
        return fmt::format(" for {} registers a thread; the block began with {} a thread, and too few are free",
                           party.wanted, kernel_.registers_per_thread);
      case Sync::Kind::cluster_wait:
        return fmt::format(", whose phase {} lacks {}", party.phase, name_warps(party.awaited));
      case Sync::Kind::mbarrier_test:
        if (party.missing == 0)
          return fmt::format(", whose phase {} gets {} bytes {} than it expects", party.phase,
                             std::abs(party.missing_bytes), party.missing_bytes > 0 ? "fewer" : "more");
        return fmt::format(", whose phase {} has {} of its {} arrivals{}", party.phase, party.wanted - party.missing,
                           party.wanted, party.awaited.empty() ? "" : " and lacks " + name_warps(party.awaited));
      default:
        return party.wanted == 0 ? ""
                                 : fmt::format(", whose round {} has {} of its {} threads", party.phase,
                                               party.wanted - party.missing, party.wanted);
    }
  }

  Wording& words_;
  const Kernel& kernel_;
  const Fault& fault_;
  std::uint32_t warps_per_block_;
};

}  // namespace

std::string describe_endless_wait(Wording& words, const Kernel& kernel, const Counterexample& counterexample) {
  WHYHANG_ASSERT(!counterexample.fault.parties.empty());
  return PartyWording(words, kernel, counterexample).describe(counterexample.fault.parties.front(), " for ever");
}

std::vector<std::string> describe_parties(Wording& words, const Kernel& kernel, const Counterexample& counterexample) {
  const Fault& fault = counterexample.fault;
  PartyWording wording(words, kernel, counterexample);
  std::vector<std::string> sentences;
  std::set<BlockId> skips;
  const std::size_t shown = std::min(fault.parties.size(), kMaxParties);
  for (std::size_t index = 0; index < shown; ++index) {
    const Party& party = fault.parties[index];
    // The summary has told of the first.
    if (index > 0) sentences.push_back(wording.describe(party, ""));
    if (party.last_skip && party.last_skip != fault.branch && skips.insert(*party.last_skip).second &&
        skips.size() <= kMaxSkips)
      sentences.push_back(wording.describe_skip(party));
  }
  if (shown < fault.parties.size())
    sentences.push_back(fmt::format("other warps stand at {}", count_of(fault.parties.size() - shown, "more place")));
  if (fault.race) sentences.push_back(wording.describe_race());
  return sentences;
}

std::string advice_for_endless_wait(const Fault& fault, const Sync& sync) {
  switch (sync.kind) {
    case Sync::Kind::spin:
      return "let every block that the loop counts on write, by a condition that is the same for all";
    case Sync::Kind::set_registers: return "ask for no more registers, over all warps, than the block is launched with";
    case Sync::Kind::cluster_wait: return "let every warp of every block in the cluster arrive, whatever its role";
    default:
      return fault.parties.front().missing == 0 ? "expect as many bytes as the copies of that phase bring"
                                                : "make the mbarrier's count the arrivals of one phase, and let all "
                                                  "roles skip the same phases and flip the parity only after a wait";
  }
}

}  // namespace whyhang::barrier
