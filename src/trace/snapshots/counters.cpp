#include "trace/snapshots/counters.h"

#include <bit>
#include <unordered_map>

#include "trace/ddp_entries.h"

namespace whyhang::trace {

void Counters::add(std::size_t slot, const LiveTrace& trace, CountedUpTo& counted) {
  Arena arena;
  Header header;
  if (!trace.read(header)) return;
  const Tables tables(trace, header, arena);
  if (!tables.is_read()) return;
  std::uint64_t beats = 0;
  tables.for_each([&](Ref ref, EntryKind) {
    if (const auto* communicator = tables.find<CommunicatorEntry>(ref)) beats += communicator->waiting.beats;
  });
  const CountedUpTo before = std::exchange(counted, {header.records_begun, beats, header.heartbeat_ns});
  if (before.time_ns != 0 && before.time_ns < counted.time_ns && before.beats_waited <= beats) {
    shares_[slot] = std::min<std::uint64_t>(
        100, 100 * (beats - before.beats_waited) * kHeartbeatPeriodNs / (counted.time_ns - before.time_ns));
  }

  std::pmr::unordered_map<Ref, Position> roundest(arena.resource());
  trace.read_ring(header, before.records_begun, arena, [&](std::uint64_t sequence, std::span<const Record> records) {
    for (const Record& record : records) {
      const std::uint64_t index = record.position.calls();
      if (!is_whole(record, sequence++) || record.kind != RecordKind::call || index == 0 ||
          record.progress() == Progress::rejected)
        continue;
      Position& best = roundest.try_emplace(record.subject, record.position).first->second;
      if (std::countr_zero(index) > std::countr_zero(best.calls())) best = record.position;
    }
    return true;
  });
  for (const auto& [ref, position] : roundest) {
    const auto* communicator = tables.find<CommunicatorEntry>(ref);
    if (communicator == nullptr || communicator->identity == 0 || communicator->weak_identity != 0) continue;
    const std::uint64_t key = Hash().add(communicator->identity).add(position.calls()).value();
    milestones_.push_back({std::bit_cast<std::array<std::uint32_t, 2>>(key), position.digest()});
  }
}

Bytes Counters::finish(std::uint16_t minute) {
  constexpr std::size_t kMaxMilestones = 256;
  std::ranges::sort(milestones_);
  const auto distinct = static_cast<std::size_t>(std::ranges::unique(milestones_).begin() - milestones_.begin());
  milestones_.resize(std::min(distinct, kMaxMilestones));
  Bytes bytes(shares_.get_allocator());
  append(bytes, bytes_of_value(CountersHead{0, minute, static_cast<std::uint16_t>(milestones_.size())}));
  append(bytes, std::as_bytes(std::span(milestones_)));
  append(bytes, std::as_bytes(std::span(shares_)));
  const std::uint32_t checksum = checksum_of(bytes);
  std::memcpy(bytes.data(), &checksum, sizeof checksum);
  return bytes;
}

std::uint64_t digest_of_structure(const Header& header, const Tables& tables) {
  Hash digest = Hash().add(header.has_no_calls);
  tables.for_each([&](Ref ref, EntryKind kind) {
    using enum EntryKind;
    if (std::ranges::count(std::array{notice, feature, world, communicator, model, review, exception}, kind) != 0)
      digest.add(ref);
    if (const auto* entry = tables.find<CommunicatorEntry>(ref))
      digest.add(entry->error).add(entry->has_failed_call).add(entry->position.calls() > 1);
    if (const auto* entry = tables.find<ModelEntry>(ref)) {
      for (const Occurrences& odd : {entry->without_backward, entry->bypassed, entry->applied_unreduced})
        digest.add(odd.count != 0);
    }
  });
  return digest.value();
}

}  // namespace whyhang::trace
