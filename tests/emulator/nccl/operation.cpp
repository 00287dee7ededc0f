// In a collective every rank sends every rank one message, empty where no data flows, labelled with the arguments that
// must agree. So no rank finishes before all have started, and if any two disagree, none finishes.

#include "nccl/operation.h"

#include <vector>

#include "nccl/reduction.h"

namespace emulator::nccl {
namespace {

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

void run_collective(Communicator& communicator, const Operation& operation) {
  const Pattern pattern = pattern_of(operation.kind);
  const int me = communicator.rank();
  const int root = operation.root_or_peer;
  const size_t block = operation.count * width_of(operation.type);
  const Label label{static_cast<int>(operation.kind), operation.type, operation.reduction, root, operation.count};
  const auto flows = [&](int sender, int receiver) {
    return (!pattern.only_root_sends || sender == root) && (!pattern.only_root_receives || receiver == root);
  };

  const bool reduces_here = pattern.reduces && flows(me, me);
  std::vector<std::byte> parts(reduces_here ? block * communicator.size() : 0);
  const auto* input = static_cast<const std::byte*>(operation.input);
  auto* output = reduces_here ? parts.data() : static_cast<std::byte*>(operation.output);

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
    reduce(parts.data(), communicator.size(), operation.count, operation.type, operation.reduction, operation.output);
  }
}

Transfer transfer_of(const Operation& operation) {
  const Label label{.type = operation.type, .count = operation.count};
  const size_t bytes = operation.count * width_of(operation.type);
  return operation.kind == Kind::kSend ? Transfer::send(operation.root_or_peer, label, operation.input, bytes)
                                       : Transfer::receive(operation.root_or_peer, label, operation.output, bytes);
}

}  // namespace

void run(Communicator& communicator, std::span<const Operation> operations) {
  std::vector<Transfer> transfers;
  for (const Operation& operation : operations) {
    if (operation.is_point_to_point()) {
      transfers.push_back(transfer_of(operation));
    } else {
      run_collective(communicator, operation);
    }
  }
  communicator.exchange(Lane::kPointToPoint, transfers);
}

}  // namespace emulator::nccl
