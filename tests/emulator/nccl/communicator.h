#pragma once

#include <nccl.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <vector>

#include "core/context.h"
#include "nccl/segment.h"
#include "nccl/user_reductions.h"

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
  bool buffered = false;  // A send that is done once it is in the mailbox.
};

// One rank's end of a communicator.
class Communicator {
 public:
  using Peers = std::set<std::pair<int, Transfer::Direction>>;

  Communicator(int rank, int size, Device& device, bool blocking)
      : user_reductions(rank), rank_(rank), size_(size), device_(device), blocking_(blocking) {}

  int rank() const { return rank_; }
  int size() const { return size_; }
  Device& device() const { return device_; }
  bool is_blocking() const { return blocking_; }
  uint64_t key() const { return key_; }

  // Attaches to the id's segment and waits for every rank. Nothing can be exchanged before.
  ncclResult_t join(const ncclUniqueId& id);

  // Sleeps until every transfer is done: in order for each peer and direction, and independently otherwise. A send is
  // done when the peer has taken it. False after `abort`.
  bool exchange(Lane lane, std::span<const Transfer> transfers);
  // Returns once every rank has come with the same label.
  bool barrier(Lane lane, const Label& label = {});
  // Gives the calling thread the `bytes` of each of these ranks, in their order.
  bool gather_on_host(std::span<const int> ranks, const void* mine, void* all, size_t bytes);
  std::vector<int> all_ranks() const;

  void signal(int peer);
  // Sleeps until the peer has sent so many more, or until `abort`.
  void wait_for_signals(int peer, int count);

  // Runs `work` on the stream, after this rank's earlier launches.
  void launch(Stream& stream, Work work);
  void wait_for_launches();
  // A graph that captured a launch holds this for as long as it lives.
  std::shared_ptr<void> graph_reference() const { return graph_reference_; }
  void wait_for_graphs();

  // Ends this rank's exchanges, present and future. Peers are not told.
  void abort();
  void allow_exchanges_again() { aborted_ = false; }
  bool is_aborted() const { return aborted_; }
  void wait_for_abort() const { aborted_.wait(false); }

  // What ncclCommGetAsyncError reports.
  ncclResult_t state() const;
  void wait_for_background_job();

  std::atomic<ncclResult_t> job_result = ncclSuccess;  // Of the latest call, if the communicator is non-blocking.
  std::atomic<ncclResult_t> link_error = ncclSuccess;
  std::atomic<bool> finalized = false;
  std::atomic<bool> revoked = false;
  std::atomic<bool> suspended = false;
  std::atomic<bool> has_windows = false;
  std::atomic<uint64_t> collectives_started = 0;
  UserReductions user_reductions;

  // These belong to the thread that is making a call: NCCL allows one at a time.
  int splits = 0;
  bool collectives_connected = false;
  Peers connected_peers;
  std::optional<ncclUniqueId> id_for_growth;

 private:
  const int rank_;
  const int size_;
  Device& device_;
  const bool blocking_;
  const std::shared_ptr<void> graph_reference_ = std::make_shared<char>();
  std::unique_ptr<Segment> segment_;
  std::atomic<uint64_t> key_ = 0;  // Set once there is a segment.
  std::atomic<bool> aborted_ = false;
  std::mutex launch_mutex_;
  Marker last_launch_;
};

}  // namespace emulator::nccl
