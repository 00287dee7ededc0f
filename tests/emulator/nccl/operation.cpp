// In a collective every rank sends every rank one message, empty where no data flows, labelled with the arguments that
// must agree. So no rank finishes before all have started, and if any two disagree, none finishes.

#include "nccl/operation.h"

#include <vector>

#include "core/memory.h"
#include "nccl/reduction.h"

namespace emulator::nccl {
namespace {

constexpr size_t kSmallSendBytes = size_t{64} * 1024;
static_assert(kSmallSendBytes <= Mailbox::kChunkBytes);

// How a collective moves blocks of `count` elements.
struct Pattern {
  bool only_root_sends = false;
  bool only_root_receives = false;
  bool input_has_block_per_rank = false;
  bool reduces = false;
};

Pattern pattern_of(Kind kind) {
  switch (kind) {
    case Kind::kAllReduce: return {.reduces = true};
    case Kind::kReduce: return {.only_root_receives = true, .reduces = true};
    case Kind::kReduceScatter: return {.input_has_block_per_rank = true, .reduces = true};
    case Kind::kBroadcast: return {.only_root_sends = true};
    case Kind::kAllToAll: return {.input_has_block_per_rank = true};
    case Kind::kGather: return {.only_root_receives = true};
    case Kind::kScatter: return {.only_root_sends = true, .input_has_block_per_rank = true};
    default: return {};
  }
}

Label label_of(const Operation& operation, const Faults& faults) {
  Label label{.type = operation.type, .reduction = operation.reduction, .count = operation.count};
  if (!operation.is_point_to_point()) {
    label.kind = static_cast<int>(operation.kind);
    label.root = operation.root_or_peer;
  }
  if (faults.mismatches_complete) {  // Only the number of bytes shows on a wire.
    label.type = static_cast<int>(width_of(operation.type));
    label.reduction = 0;
  }
  return label;
}

// An error shows only once every rank has entered the collective.
void stall(Communicator& communicator, Label label, const Faults& faults) {
  label.kind = -1 - label.kind;  // No live collective takes this for its own.
  if (!communicator.barrier(Lane::kCollective, label)) return;
  communicator.link_error = faults.link_error_of(communicator.rank());
  communicator.wait_for_abort();
}

void run_collective(Communicator& communicator, const Operation& operation, const Faults& faults) {
  const Label label = label_of(operation, faults);
  const uint64_t number = ++communicator.collectives_started;
  if (faults.first_dead_collective && number >= *faults.first_dead_collective)
    return stall(communicator, label, faults);

  const Pattern pattern = pattern_of(operation.kind);
  const int me = communicator.rank();
  const int root = operation.root_or_peer;
  const size_t block = operation.count * width_of(operation.type);
  const auto flows = [&](int sender, int receiver) {
    return (!pattern.only_root_sends || sender == root) && (!pattern.only_root_receives || receiver == root);
  };

  const bool reduces_here = pattern.reduces && flows(me, me);
  std::vector<std::byte> parts(reduces_here ? block * communicator.size() : 0);
  const std::byte* input = backing_of(operation.input);
  std::byte* result = backing_of(operation.output);
  std::byte* output = reduces_here ? parts.data() : result;

  std::vector<std::byte> scaled;
  if (operation.premultiplier) {
    const size_t blocks = pattern.input_has_block_per_rank ? communicator.size() : 1;
    scaled.assign(input, input + blocks * block);
    scale(scaled.data(), blocks * operation.count, operation.type, operation.premultiplier->scalar());
    input = scaled.data();
  }

  std::vector<Transfer> transfers;
  for (int peer = 0; peer < communicator.size(); ++peer) {
    const size_t sent = flows(me, peer) ? block : 0;
    const size_t received = flows(peer, me) ? block : 0;
    transfers.push_back(
        Transfer::send(peer, label, input + (pattern.input_has_block_per_rank ? peer * sent : 0), sent));
    transfers.push_back(
        Transfer::receive(peer, label, output + (pattern.only_root_sends ? 0 : peer * received), received));
  }
  if (communicator.exchange(Lane::kCollective, transfers) && reduces_here) {
    reduce(parts.data(), communicator.size(), operation.count, operation.type, operation.reduction, result);
  }
}

Transfer transfer_of(const Operation& operation, const Faults& faults) {
  const Label label = label_of(operation, faults);
  const size_t bytes = operation.count * width_of(operation.type);
  const int peer = operation.root_or_peer;
  if (operation.kind == Kind::kReceive) return Transfer::receive(peer, label, backing_of(operation.output), bytes);
  Transfer send = Transfer::send(peer, label, backing_of(operation.input), bytes);
  send.buffered = faults.small_sends_complete && bytes <= kSmallSendBytes;
  return send;
}

}  // namespace

void run(Communicator& communicator, std::span<const Operation> operations, const Faults& faults) {
  std::vector<Transfer> transfers;
  for (const Operation& operation : operations) {
    if (operation.is_point_to_point()) {
      transfers.push_back(transfer_of(operation, faults));
    } else {
      run_collective(communicator, operation, faults);
    }
  }
  communicator.exchange(Lane::kPointToPoint, transfers);
}

}  // namespace emulator::nccl
