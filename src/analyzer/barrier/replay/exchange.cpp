#include "analyzer/barrier/replay/exchange.h"

#include <algorithm>

#include "analyzer/barrier/ir/arithmetic.h"

namespace whyhang::barrier {
namespace {

Value identity_of(Op combine, unsigned width) {
  const std::uint64_t ones = low_bits(~0ULL, width);
  switch (combine) {
    case Op::add:
    case Op::float_add:
    case Op::bit_or:
    case Op::bit_xor:
    case Op::max_unsigned: return {0};
    case Op::multiply: return {1};
    case Op::bit_and:
    case Op::min_unsigned: return {ones};
    case Op::min_signed: return {ones >> 1U};
    case Op::max_signed: return {(ones >> 1U) + 1};
    default: return {0, true};
  }
}

Value combine(const Sync& sync, unsigned width, Value a, Value b) {
  return {compute(sync.combine, width, 0, a.bits, b.bits), a.is_assumed || b.is_assumed};
}

// The lanes whose value is this one.
Value lanes_with(const Threads& threads, const Group& group, std::uint64_t bits, unsigned width) {
  Value lanes;
  for (const std::uint32_t thread : group) {
    const Value value = threads.input_of(thread, kSyncValue);
    if (low_bits(value.bits ^ bits, width) == 0) lanes.bits |= 1ULL << (thread % kWarpSize);
    lanes.is_assumed |= value.is_assumed;
  }
  return lanes;
}

Value read_lane(const Threads& threads, const Group& group, std::uint32_t thread, std::uint32_t first_lane,
                Guess guess) {
  const Value lane = threads.input_of(thread, kSyncLane);
  const std::uint32_t source = first_lane + static_cast<std::uint32_t>(lane.bits);
  if (!std::ranges::binary_search(group, source)) return guess_value(guess, 0);
  const Value value = threads.input_of(source, kSyncValue);
  return {value.bits, value.is_assumed || lane.is_assumed};
}

}  // namespace

void exchange_and_release(Threads& threads, const Sync& sync, const Group& group, std::uint32_t first_lane, Guess guess,
                          bool is_unsure) {
  const auto has_result = [&](std::uint32_t thread) { return threads.sync_of(thread).result != kUndefined; };
  if (sync.exchange == Exchange::none || std::ranges::none_of(group, has_result)) {
    for (const std::uint32_t thread : group) threads.release(thread, guess_value(guess, 0));
    return;
  }
  const unsigned width = threads.sync_of(group.front()).width;
  const Exchange exchange = sync.exchange;
  std::vector<Value> results(group.size(), guess_value(guess, 0));
  Value total = identity_of(sync.combine, width);
  for (std::size_t index = 0; index < group.size(); ++index) {
    const Value own = threads.input_of(group[index], kSyncValue);
    if (exchange == Exchange::read_lane) results[index] = read_lane(threads, group, group[index], first_lane, guess);
    if (exchange == Exchange::ballot) results[index] = index == 0 ? lanes_with(threads, group, 1, 1) : results[0];
    if (exchange == Exchange::match) results[index] = lanes_with(threads, group, own.bits, width);
    if (exchange == Exchange::exclusive_scan) results[index] = total;
    total = index == 0 ? own : combine(sync, width, total, own);
    if (exchange == Exchange::inclusive_scan) results[index] = total;
  }
  for (std::size_t index = 0; index < group.size(); ++index) {
    const Value result = exchange == Exchange::reduce ? total : results[index];
    threads.release(group[index], {result.bits, result.is_assumed || is_unsure});
  }
}

}  // namespace whyhang::barrier
