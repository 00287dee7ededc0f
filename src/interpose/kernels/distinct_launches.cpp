// Addresses, seeds and learning rates change from launch to launch and decide no barrier, but nothing says which bytes
// of the arguments those are. So a launch is read as 32-bit words, and a word that has taken too many values stops
// telling launches apart. Sizes and counts are small numbers, which may take many more values than large ones.
#include <algorithm>
#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "interpose/kernels/launch.h"
#include "interpose/os/fixed_map.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/spin_lock.h"
#include "interpose/recorder/recorder.h"
#include "trace/device_entries.h"
#include "trace/entries.h"
#include "trace/settings.h"

namespace whyhang::interpose {
namespace {

constexpr std::size_t kMaxWords = 1100;  // a shape, and the 4 KiB to which arguments are usually limited
constexpr std::int32_t kLargestCount = 1 << 24;
constexpr std::size_t kMaxSmallValues = 256;
constexpr std::size_t kMaxLargeValues = 8;
constexpr std::size_t kMaxLaunchesOfAKernel = 1024;
constexpr std::size_t kMaxLaunchBytes = 4U << 20U;  // a quarter of the tables

struct WordHistory {
  std::vector<std::int32_t> small_values;
  std::vector<std::int32_t> large_values;
};

struct KernelHistory {
  std::array<std::atomic<bool>, kMaxWords> ignores{};
  std::atomic<bool> ignores_a_count = false;
  std::atomic<bool> is_full = false;
  std::vector<WordHistory> words;
  std::size_t launches = 0;
};

struct DistinctState {
  SpinLock lock;  // for adding
  FixedMap<KernelHistory*, 16384> kernels;
  FixedMap<trace::Ref, 65536> launches;
  std::size_t bytes;
};
ForkLocal<DistinctState> distinct;

// Returns how many arguments there was room for.
template <typename Visit>
std::size_t visit_words(const Launch& launch, const Visit& visit) {
  std::size_t index = 0;
  for (const auto& shape : {launch.grid, launch.block}) {
    for (const std::uint32_t size : shape) visit(index++, static_cast<std::int32_t>(size));
  }
  std::size_t count = 0;
  for (const std::string_view value : launch.arguments) {
    if (value.size() > (kMaxWords - index) * sizeof(std::int32_t)) break;
    for (std::size_t offset = 0; offset < value.size(); offset += sizeof(std::int32_t)) {
      std::int32_t word = 0;
      value.copy(reinterpret_cast<char*>(&word), sizeof word, offset);
      visit(index++, word);
    }
    ++count;
  }
  return count;
}

std::uint64_t key_of_launch(const Launch& launch, const KernelHistory& history) {
  trace::Hash hash;
  hash.add(launch.kernel).add(launch.device);
  visit_words(launch, [&](std::size_t index, std::int32_t word) {
    if (!history.ignores[index].load(std::memory_order_relaxed))
      hash.add((index << 32U) | static_cast<std::uint32_t>(word));
  });
  return hash.value();
}

// Returns how many arguments are read.
std::size_t learn_values(const Launch& launch, KernelHistory& history) {
  return visit_words(launch, [&](std::size_t index, std::int32_t word) {
    if (history.words.size() <= index) history.words.resize(index + 1);
    WordHistory& seen = history.words[index];
    const bool is_small = word > -kLargestCount && word < kLargestCount;
    std::vector<std::int32_t>& values = is_small ? seen.small_values : seen.large_values;
    if (history.ignores[index] || std::ranges::count(values, word) != 0) return;
    values.push_back(word);
    if (values.size() < (is_small ? kMaxSmallValues : kMaxLargeValues)) return;
    history.ignores[index] = true;
    if (!seen.large_values.empty()) return;
    history.ignores_a_count = true;
    record_notice("some launches were not checked for barriers: a size or an integer argument took more than " +
                  std::to_string(kMaxSmallValues - 1) + " values");
  });
}

trace::Ref write_launch(trace::Writer& writer, const Launch& launch, std::size_t argument_count) {
  std::vector<std::uint32_t> sizes;
  std::string values;
  for (const std::string_view value : launch.arguments.first(argument_count)) {
    sizes.push_back(static_cast<std::uint32_t>(value.size()));
    values += value;
  }
  distinct->bytes += sizeof(trace::DistinctLaunchEntry) + (sizes.size() * sizeof(std::uint32_t)) + values.size();
  return writer.ref_of(&writer.add(trace::DistinctLaunchEntry{
      launch.time_ns, launch.stream, launch.grid, launch.block, launch.shared_bytes, launch.kernel, launch.site,
      writer.add_numbers(sizes), writer.add_text(values), launch.device, launch.subgroup_size}));
}

trace::Ref add_distinct(trace::Writer& writer, const Launch& launch, std::uint64_t kernel_key) {
  constexpr std::string_view kTooMany = "some launches were not checked for barriers: too many were distinct";
  const std::lock_guard lock(distinct->lock);
  if (distinct->kernels.find(kernel_key) == nullptr) {
    if (auto* first = new KernelHistory; !distinct->kernels.set(kernel_key, first)) {
      delete first;
      record_notice(kTooMany);
      return 0;
    }
  }
  KernelHistory& history = *distinct->kernels.get(kernel_key);
  const std::size_t argument_count = learn_values(launch, history);
  const std::uint64_t key = key_of_launch(launch, history);
  if (const trace::Ref raced = distinct->launches.get(key)) return raced;
  const bool has_room = ++history.launches <= kMaxLaunchesOfAKernel && distinct->bytes < kMaxLaunchBytes;
  const trace::Ref ref = has_room ? write_launch(writer, launch, argument_count) : 0;
  if (!has_room || !distinct->launches.set(key, ref)) {
    history.is_full = true;
    record_notice(kTooMany);
  }
  return ref;
}

}  // namespace

bool checks_barriers() {
  static const bool is_on = trace::kBarriersSetting.is_on();
  return is_on;
}

void record_kernel_features(bool works, std::string_view how) {
  record_feature(trace::kKernelsFeature, works, how);
  if (checks_barriers()) record_feature(trace::kBarriersFeature, true, "asked for");
}

trace::Ref record_if_distinct(trace::Writer& writer, const Launch& launch) {
  if (!checks_barriers() || std::ranges::count(launch.grid, 0U) + std::ranges::count(launch.block, 0U) != 0) return 0;
  const std::uint64_t kernel_key = trace::Hash().add(launch.kernel).value();
  const KernelHistory* history = distinct->kernels.get(kernel_key);
  const trace::Ref known = history == nullptr ? 0 : distinct->launches.get(key_of_launch(launch, *history));
  if (known != 0) return history->ignores_a_count ? 0 : known;
  return history != nullptr && history->is_full ? 0 : add_distinct(writer, launch, kernel_key);
}

}  // namespace whyhang::interpose
