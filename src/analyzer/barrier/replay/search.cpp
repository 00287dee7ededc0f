// Barriers are missed where the work does not fill the launch: a last block that is part empty, a loop with one more
// trip for some threads. So the search keeps the launch small, and draws the arguments from small numbers and from
// those just around the block's size and the constants that the kernel compares with. Its order is fixed.

#include "analyzer/barrier/replay/search.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <random>

#include "analyzer/barrier/ir/arithmetic.h"

namespace whyhang::barrier {
namespace {

constexpr std::int64_t kStepsForGivenLaunch = 40'000'000;
// A search gets these for each kUsualThreads in a block. The kernels of a large library share a total.
constexpr std::int64_t kMinSearchSteps = 1'000'000;
constexpr std::int64_t kMaxSearchSteps = 8'000'000;
constexpr std::int64_t kSearchStepsForAllKernels = 400'000'000;
constexpr std::int64_t kStepsForSmallestLaunch = 8'000'000;
constexpr std::int64_t kLargestScale = 3;
constexpr std::int64_t kShareOfOneTrial = 3;
constexpr std::uint32_t kUsualThreads = 128;
constexpr std::size_t kMaxTrials = 96;
constexpr std::size_t kFewArguments = 3;
constexpr std::size_t kTrialsAfterWitness = 6;
constexpr std::array<double, 6> kReals{1, 0.5, 0.1, 2, 3.3, 0};

std::vector<Dimensions> block_shapes_for(const Slice& slice, const Launch& launch) {
  const Kernel& kernel = slice.kernel;
  if (launch.block != Dimensions{}) return {launch.block};
  if (volume_of(kernel.required_block) != 0 && std::ranges::max(kernel.required_block) <= 8192)
    return {kernel.required_block};
  // A bound of 1024 is only the hardware's, whereas a lower one is usually the size that the kernel is written for.
  const bool has_bound = kernel.max_threads != 0 && kernel.max_threads < 1024;
  const std::uint32_t stated = has_bound ? kernel.max_threads : std::min(slice.largest_barrier_count, 1024U);
  std::vector<Dimensions> shapes;
  for (const std::uint32_t threads : stated != 0 ? std::vector{stated} : std::vector{kUsualThreads, 32U, 256U}) {
    // A kernel that only adds its indices up, as grid.sync() does, runs as well in a line.
    const bool has_rows = (slice.reads_thread_id[1] || slice.reads_thread_id[2]) && threads % (2 * kWarpSize) == 0;
    if (has_rows) shapes.push_back({kWarpSize, threads / kWarpSize, 1});
    if (has_rows && slice.reads_thread_id[2]) shapes.push_back({kWarpSize, threads / kWarpSize / 2, 2});
    if (!has_rows || threads == kUsualThreads) shapes.push_back({threads, 1, 1});
  }
  return shapes;
}

// A kernel is often written for one size of cluster, which only its launch states.
std::vector<Dimensions> cluster_shapes_for(const Slice& slice, const Launch& launch) {
  const Dimensions& stated = launch.cluster != Dimensions{} ? launch.cluster : slice.kernel.required_cluster;
  const auto fits = [&](const Dimensions& cluster) {
    return volume_of(cluster) <= kMaxClusterBlocks && fits_in_grid(cluster, launch.grid);
  };
  if (stated != Dimensions{} && fits(stated)) return {stated};
  if (!slice.has_cluster_barrier) return {Dimensions{}};
  std::vector<Dimensions> shapes{{2, 1, 1}, {1, 1, 1}, {1, 2, 1}, {2, 2, 1}, {4, 1, 1}, {1, 4, 1}, {8, 1, 1}};
  std::erase_if(shapes, std::not_fn(fits));
  return shapes;
}

auto rank_of(const Counterexample& counterexample) {
  return std::tuple(!counterexample.fault.rests_on_guess, counterexample.effect.severity, counterexample.effect.hangs);
}

class Searcher {
 public:
  Searcher(const Slice& slice, const Request& request, Target target)
      : slice_(slice),
        launch_(request.launch),
        target_(target),
        arguments_(slice, request.launch),
        shapes_(block_shapes_for(slice, request.launch)),
        clusters_(cluster_shapes_for(slice, request.launch)),
        guesses_cluster_(clusters_.size() > 1),
        guesses_arguments_(request.search && !arguments_.open_inputs().empty()),
        guesses_shape_(launch_.block == Dimensions{} && shapes_.front() != slice.kernel.required_block),
        is_search_(guesses_arguments_ || launch_.block == Dimensions{} || volume_of(launch_.grid) == 0) {
    result_.reached.resize(slice.kernel.syncs.size());
  }

  SearchResult run(std::size_t kernels) {
    const auto scale = std::clamp<std::int64_t>(static_cast<std::int64_t>(volume_of(shapes_.front()) / kUsualThreads),
                                                1, kLargestScale);
    const std::int64_t budget = is_search_ ? steps_for_each_of(kernels) * scale : kStepsForGivenLaunch;
    steps_left_ = budget;
    std::size_t trials = guesses_arguments_ ? kMaxTrials : shapes_.size();
    // Nearly every reduction has a shuffle that only some warps make, and a few launches show whether that is all.
    const std::int64_t spare = slice_.has_barrier_candidate ? 0 : budget - (budget / kShareOfOneTrial);
    for (std::size_t trial = 0; trial < trials && steps_left_ > (result_.ran_to_end ? spare : 0); ++trial) {
      const std::vector<bool> reached = result_.reached;
      const bool shows_fault = try_clusters(setting_for(trial), trials == 1 ? budget : budget / 2);
      if (reached != result_.reached) fruitful_.push_back(values_);
      always_shows_fault_ &= shows_fault;
      if (!guesses_arguments_ || !shows_fault) continue;
      if (result_.worst->effect.hangs) break;
      trials = std::min(trials, trial + kTrialsAfterWitness);
    }
    if (is_search_ && !result_.ran_to_end && !result_.worst) try_smallest_launch();
    if (result_.worst) downgrade(*result_.worst);
    return std::move(result_);
  }

 private:
  std::uint64_t draw(std::size_t trial, const Dimensions& block, const Field& field) {
    const std::uint64_t threads = volume_of(block);
    if (field.kind == Field::Kind::real)
      return bits_of_real(kReals[trial == 0 ? 0 : random_() % kReals.size()], 8 * field.bytes);
    if (field.bytes == 1) return trial == 0 ? 0 : random_() % 2;
    const std::array<std::uint64_t, 3> openers{5, threads + 5, (2 * threads) + 37};
    if (trial < openers.size() * shapes_.size() && trial % shapes_.size() == 0) return openers[trial / shapes_.size()];
    const std::vector<std::uint64_t>& compared = slice_.compared_constants;
    const std::uint64_t nudge = random_() % 3;
    switch (random_() % 8) {
      case 0: return random_() % 3;
      case 1:
      case 2: return 1 + (random_() % 8);
      case 3: return (block[0] * (1 + (random_() % 2))) + nudge - 1;
      case 4: return threads * (1 + (random_() % 4));
      case 5:
        if (!compared.empty()) return (compared[random_() % compared.size()] * (1 + (random_() % 2))) + nudge - 1;
        [[fallthrough]];
      case 6: return 1 + (random_() % threads);
      default: return 1 + (random_() % (4 * threads));
    }
  }

  // With many arguments, few launches get past all the tests at the start. So most vary one that has got far.
  void draw_arguments(std::size_t trial, const Dimensions& block) {
    const std::vector<Input>& inputs = arguments_.open_inputs();
    const bool varies =
        inputs.size() > kFewArguments && trial >= 3 * shapes_.size() && !fruitful_.empty() && trial % 4 != 0;
    values_ = varies ? fruitful_[random_() % fruitful_.size()] : std::vector<std::uint64_t>(inputs.size());
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      if (!varies || random_() % inputs.size() < std::max(kFewArguments, inputs.size() / 4))
        values_[index] = draw(trial, block, inputs[index].field);
    }
  }

  Setting setting_for(std::size_t trial) {
    const Kernel& kernel = slice_.kernel;
    Setting setting{.grid = launch_.grid, .block = shapes_[trial % shapes_.size()]};
    if (kernel.language == Language::spirv) {
      setting.warp_size = launch_.subgroup_size != 0 ? launch_.subgroup_size : kernel.required_subgroup_size;
      if (setting.warp_size == 0 || setting.warp_size > kUsualThreads)
        setting.warp_size = default_subgroup_size_of(target_);
    }
    if (guesses_arguments_) draw_arguments(trial, setting.block);
    setting.memory = arguments_.with(values_);
    return setting;
  }

  void place_in_grid(Setting& setting, const Dimensions& cluster) const {
    setting.cluster = cluster;
    if (volume_of(launch_.grid) != 0) return;
    for (std::size_t axis = 0; axis < 3; ++axis)
      setting.grid[axis] = std::max(slice_.reads_block_id[axis] && !is_smallest_ ? 2U : 1U, cluster[axis]);
    if (slice_.has_grid_sync || (slice_.has_spin_on_other_blocks && setting.grid[0] == 1 && !is_smallest_))
      setting.grid[0] *= 2;
  }

  // The first size of cluster with which the kernel ends is taken to be the one that it is written for.
  bool try_clusters(Setting setting, std::int64_t allowance) {
    bool shows_fault = false;
    for (std::size_t index = 0; index < clusters_.size() && steps_left_ > 0; ++index) {
      place_in_grid(setting, clusters_[index]);
      if (clusters_.size() == 1) return try_launch(setting, allowance);
      SearchResult before = std::exchange(result_, {.reached = result_.reached});
      shows_fault = try_launch(setting, allowance);
      if (result_.ran_to_end && !(result_.worst && result_.worst->fault.stays_stuck)) {
        clusters_ = {clusters_[index]};
        break;
      }
      if (before.worst) result_ = std::move(before);
    }
    return shows_fault && result_.worst;
  }

  // The opening launch is small, but five tiles of a large kernel can be too much.
  void try_smallest_launch() {
    Setting setting = setting_for(0);
    std::vector<std::uint64_t> values;
    for (const Input& input : arguments_.open_inputs())
      values.push_back(input.field.kind == Field::Kind::real ? bits_of_real(1, 8 * input.field.bytes)
                       : input.field.bytes == 1              ? 0
                                                             : 1);
    if (guesses_arguments_) setting.memory = arguments_.with(values);
    is_smallest_ = true;
    steps_left_ = kStepsForSmallestLaunch;
    try_clusters(setting, kStepsForSmallestLaunch / 2);
  }

  // A flag that was not given starts at zero. If the kernel then never ends, something else is meant to set it; but a
  // counter that has moved and then stands still is a fault.
  GridReplay replay_launch(Setting& setting, std::int64_t& steps_left) {
    setting.follows_spins = follows_spins_;
    if (!slice_.has_spin_on_other_blocks || !follows_spins_) return replay_grid(slice_, setting, steps_left);
    const std::int64_t granted = steps_left;
    GridReplay replay = replay_grid(slice_, setting, steps_left);
    const auto waits_on_zero = [&](const Fault& fault) {
      return fault.kind == Fault::Kind::endless_wait && slice_.kernel.syncs[fault.sync].kind == Sync::Kind::spin &&
             fault.parties.front().value == 0;
    };
    if (!replay.has_assumed_zero || (replay.is_complete && std::ranges::none_of(replay.faults, waits_on_zero)))
      return replay;
    setting.follows_spins = follows_spins_ = false;
    return replay_grid(slice_, setting, steps_left = granted);
  }

  // Returns whether it shows a fault that does not rest on a guess.
  bool try_launch(Setting setting, std::int64_t allowance) {
    bool shows_fault = false;
    for (const Guess guess : {Guess::threes, Guess::zeros, Guess::varied}) {
      setting.guess = guess;
      const std::int64_t granted =
          std::min(steps_left_, guess == Guess::threes ? allowance : allowance / kShareOfOneTrial);
      std::int64_t left = granted;
      const GridReplay replay = replay_launch(setting, left);
      steps_left_ -= granted - left;
      result_.trapped |= replay.has_trapped;
      if (replay.has_trapped) continue;
      result_.ran_to_end |= replay.is_complete;
      if (!result_.doubt) result_.doubt = replay.doubt;
      for (SyncId sync = 0; sync < replay.reached.size(); ++sync)
        result_.reached[sync] = result_.reached[sync] || replay.reached[sync];
      for (const Fault& fault : replay.faults) shows_fault |= consider(fault, setting, replay);
      if (shows_fault || !replay.has_guessed) break;
    }
    return shows_fault;
  }

  bool consider(Fault fault, const Setting& setting, const GridReplay& replay) {
    fault.rests_on_guess |= setting.guess == Guess::varied;
    // The arguments of a pipeline are made for its shape, so a launch of which both are made up shows little.
    fault.rests_on_guess |= fault.is_short_of_arrivals() && guesses_cluster_;
    fault.rests_on_guess |= fault.kind == Fault::Kind::endless_wait && guesses_shape_ && guesses_arguments_;
    Counterexample counterexample{fault, effect_of(slice_.kernel, fault, target_), setting.grid, setting.block,
                                  setting.cluster};
    if (result_.worst && rank_of(counterexample) <= rank_of(*result_.worst)) return !fault.rests_on_guess;
    counterexample.arguments = arguments_.describe(setting.memory);
    counterexample.searched = is_search_;
    if (replay.has_assumed && setting.guess != Guess::varied) {
      counterexample.assumptions.push_back(
          fmt::format("each value in memory that was not given is {}", setting.guess == Guess::threes ? 3 : 0));
    }
    if (fault.race) counterexample.assumptions.emplace_back("the warps come in that order");
    const bool size_is_known = launch_.subgroup_size != 0 || slice_.kernel.required_subgroup_size != 0;
    if (slice_.kernel.language == Language::spirv && !size_is_known &&
        slice_.kernel.syncs[fault.sync].scope == Scope::warp) {
      counterexample.assumptions.push_back(fmt::format("a sub-group has {} work-items", setting.warp_size));
    }
    if (fault.kind == Fault::Kind::skipped_by_block &&
        fault.arrived + fault.absent < volume_of(setting.grid) * volume_of(setting.block)) {
      counterexample.assumptions.push_back(
          fmt::format("only the {} blocks that were replayed are counted", replay.blocks_replayed));
    }
    result_.worst = std::move(counterexample);
    return !fault.rests_on_guess;
  }

  // The program may never make the launch that the search found. CUDA kernels lean on such promises all the time, so
  // there an error needs a fault that no launch avoided.
  void downgrade(Counterexample& counterexample) const {
    Severity& severity = counterexample.effect.severity;
    if (counterexample.fault.rests_on_guess || (counterexample.fault.is_short_of_arrivals() && guesses_shape_)) {
      severity = Severity::note;
    } else if (slice_.kernel.language == Language::cuda && is_search_ && (guesses_arguments_ || !always_shows_fault_) &&
               counterexample.fault.kind != Fault::Kind::exit) {
      if (severity == Severity::error) counterexample.is_downgraded = true;
      severity = std::min(severity, Severity::warning);
    }
  }

  const Slice& slice_;
  const Launch& launch_;
  Target target_;
  Arguments arguments_;
  std::vector<Dimensions> shapes_;
  std::vector<Dimensions> clusters_;
  bool guesses_cluster_;
  bool guesses_arguments_;
  bool guesses_shape_;
  bool is_search_;
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a report must not change from run to run
  std::mt19937_64 random_{1};
  std::int64_t steps_left_ = 0;
  std::vector<std::uint64_t> values_;                 // of the latest launch
  std::vector<std::vector<std::uint64_t>> fruitful_;  // those of the launches that reached a new sync
  bool follows_spins_ = true;
  bool is_smallest_ = false;
  bool always_shows_fault_ = true;
  SearchResult result_;
};

}  // namespace

std::int64_t steps_for_each_of(std::size_t kernels) {
  return std::clamp(kSearchStepsForAllKernels / static_cast<std::int64_t>(std::max<std::size_t>(kernels, 1)),
                    kMinSearchSteps, kMaxSearchSteps);
}

SearchResult search(const Slice& slice, const Request& request, Target target, std::size_t kernels) {
  return Searcher(slice, request, target).run(kernels);
}

}  // namespace whyhang::barrier
