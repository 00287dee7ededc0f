#pragma once

#include <nccl.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "core/context.h"
#include "nccl/segment.h"

namespace emulator::nccl {

// One message to or from a peer, who may be the rank itself. It may be empty.
struct Transfer {
  enum Direction { kSend, kReceive };

  static Transfer send(int peer, const Label& label, const void* data, size_t bytes) {
    return {kSend, peer, label, static_cast<std::byte*>(const_cast<void*>(data)), bytes};
  }
  static Transfer receive(int peer, const Label& label, void* data, size_t bytes) {
    return {kReceive, peer, label, static_cast<std::byte*>(data), bytes};
  }

  Direction direction;
  int peer;
  Label label;
  std::byte* data;
  size_t bytes;
};

// One rank's end of a communicator.
class Communicator {
 public:
  Communicator(std::unique_ptr<Segment> segment, int rank, int size, Device& device)
      : segment_(std::move(segment)), rank_(rank), size_(size), device_(device) {}

  int rank() const { return rank_; }
  int size() const { return size_; }
  Device& device() const { return device_; }
  uint64_t key() const { return segment_->key(); }

  // Sleeps until every transfer is done: in order for each peer and direction, and independently otherwise. A send is
  // done when the peer has taken it. False after `abort`.
  bool exchange(Lane lane, std::span<const Transfer> transfers);
  // Gives the calling thread every rank's `bytes`, in rank order. False after `abort`.
  bool gather_on_host(const void* mine, void* all, size_t bytes);

  // Runs `work` after this rank's earlier launches and at the current end of all `streams`, which then wait for it.
  void launch(std::span<Stream* const> streams, Work work);
  void wait_for_launches();
  // Ends this rank's exchanges, present and future. Peers are not told.
  void abort();

 private:
  const std::unique_ptr<Segment> segment_;
  const int rank_;
  const int size_;
  Device& device_;
  std::atomic<bool> aborted_ = false;
  std::mutex launch_mutex_;
  Marker last_launch_;
};

}  // namespace emulator::nccl
