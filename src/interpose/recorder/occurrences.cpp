// Each group and communicator brings keys of its own, so the counts of the oldest are forgotten. One that is counted
// again is new again.
#include <mutex>
#include <unordered_map>
#include <utility>

#include "interpose/os/fork_local.h"
#include "interpose/os/spin_lock.h"
#include "interpose/recorder/recorder.h"

namespace whyhang::interpose {
namespace {

constexpr std::size_t kMinKeysRemembered = 1 << 17;

struct Counts {
  std::unordered_map<std::uint64_t, std::uint32_t> newer;
  std::unordered_map<std::uint64_t, std::uint32_t> older;
};

struct Occurrences {
  SpinLock lock;
  Counts* counts;
};
ForkLocal<Occurrences> occurrences;

std::uint32_t& count_of(std::uint64_t key) {
  if (occurrences->counts == nullptr) occurrences->counts = new Counts;
  Counts& counts = *occurrences->counts;
  if (counts.newer.size() == kMinKeysRemembered) counts.older = std::exchange(counts.newer, {});
  if (auto known = counts.older.extract(key)) counts.newer.insert(std::move(known));
  return counts.newer[key];
}

}  // namespace

std::uint32_t count_occurrence(std::uint64_t key) {
  const std::scoped_lock lock(occurrences->lock);
  return count_of(key)++;
}

void withdraw_occurrence(std::uint64_t key) {
  const std::scoped_lock lock(occurrences->lock);
  --count_of(key);
}

}  // namespace whyhang::interpose
