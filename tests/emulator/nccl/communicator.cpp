#include "nccl/communicator.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <utility>

#include "core/host_wait.h"

namespace emulator::nccl {
namespace {

// The transfers that go through one mailbox, seen from one of its ends.
struct Channel {
  std::deque<Transfer> pending;
  bool posted = false;  // The first transfer's next chunk is in the mailbox.

  size_t chunk_bytes() const { return std::min(pending.front().bytes, Mailbox::kChunkBytes); }

  void finish_chunk() {
    const size_t bytes = chunk_bytes();
    pending.front().data += bytes;
    pending.front().bytes -= bytes;
    if (pending.front().bytes == 0) pending.pop_front();
  }

  // Both return whether they changed the mailbox.

  bool send(Mailbox& mailbox) {
    if (mailbox.full) return false;
    if (std::exchange(posted, false)) finish_chunk();
    if (pending.empty()) return false;
    mailbox.label = pending.front().label;
    std::copy_n(pending.front().data, chunk_bytes(), mailbox.chunk);
    posted = true;
    mailbox.full = true;
    return true;
  }

  bool receive(Mailbox& mailbox) {
    if (!mailbox.full || mailbox.label != pending.front().label) return false;
    std::copy_n(mailbox.chunk, chunk_bytes(), pending.front().data);
    finish_chunk();
    mailbox.full = false;
    return true;
  }
};

}  // namespace

bool Communicator::exchange(Lane lane, std::span<const Transfer> transfers) {
  std::map<std::pair<int, Transfer::Direction>, Channel> channels;
  for (const Transfer& transfer : transfers) channels[{transfer.peer, transfer.direction}].pending.push_back(transfer);

  Doorbell& doorbell = segment_->doorbell(rank_);
  while (true) {
    const uint32_t seen = doorbell.rings();
    if (aborted_) return false;
    for (auto& [end, channel] : channels) {
      const auto [peer, direction] = end;
      const bool changed = direction == Transfer::kSend ? channel.send(segment_->mailbox(lane, rank_, peer))
                                                        : channel.receive(segment_->mailbox(lane, peer, rank_));
      if (changed) segment_->doorbell(peer).ring();
    }
    std::erase_if(channels, [](const auto& entry) { return entry.second.pending.empty(); });
    if (channels.empty()) return true;
    doorbell.sleep(seen);
  }
}

bool Communicator::gather_on_host(const void* mine, void* all, size_t bytes) {
  const Label label{.count = bytes};
  std::vector<Transfer> transfers;
  for (int peer = 0; peer < size_; ++peer) {
    transfers.push_back(Transfer::send(peer, label, mine, bytes));
    transfers.push_back(Transfer::receive(peer, label, static_cast<std::byte*>(all) + peer * bytes, bytes));
  }
  HostWait waiting;
  return exchange(Lane::kSetUp, transfers);
}

void Communicator::launch(std::span<Stream* const> streams, Work work) {
  std::lock_guard lock(launch_mutex_);
  Stream& first = *streams.front();
  first.wait_for(last_launch_);
  for (Stream* stream : streams) first.wait_for(stream->end());
  last_launch_ = first.enqueue(std::move(work));
  for (Stream* stream : streams) stream->wait_for(last_launch_);
}

void Communicator::wait_for_launches() {
  std::unique_lock lock(launch_mutex_);
  const Marker last = last_launch_;
  lock.unlock();
  last.wait();
}

void Communicator::abort() {
  aborted_ = true;
  segment_->doorbell(rank_).ring();
}

}  // namespace emulator::nccl
