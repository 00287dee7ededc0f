// Counts the steps that NCCL's proxies move over each network connection: see trace::ConnectionEntry.
#pragma once

#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "interpose/nccl/profiler/interface.h"
#include "interpose/os/spin_lock.h"
#include "interpose/recorder/recorder.h"
#include "interpose/recorder/table_space.h"
#include "trace/device_entries.h"
#include "trace/hash.h"

namespace whyhang::interpose::nccl::profiler {

struct Step {
  trace::ConnectionEntry* connection = nullptr;  // null for one that is not counted
  bool is_ready = false;

  // A send that the network has no room for is announced again at each try.
  void reach(EventState state) {
    const bool gets_ready = state == EventState::ready_to_send || state == EventState::receive_posted;
    if (connection == nullptr || (gets_ready ? std::exchange(is_ready, true) : state != EventState::received)) return;
    std::uint32_t& count = gets_ready ? connection->steps_ready : connection->steps_received;
    trace::store(connection->changed_ns, now_ns(CLOCK_MONOTONIC_COARSE));
    trace::store(count, count + 1);
  }
};

// Those that one member's proxy serves.
class Connections {
 public:
  Connections(std::uint64_t identity, int rank) : identity_(identity), rank_(rank) {}

  // A step of this operation that has yet to begin.
  Step find(const Event& operation, bool is_of_transfer) {
    trace::Writer* writer = recorder();
    if (writer == nullptr) return {};
    const auto& details = operation.proxy_operation;
    const bool is_send = details.is_send != 0;
    const trace::ConnectionEntry wanted{.changed_ns = now_ns(CLOCK_MONOTONIC_COARSE),
                                        .communicator = identity_,
                                        .sender = is_send ? operation.rank : details.peer,
                                        .receiver = is_send ? details.peer : operation.rank,
                                        .channel = details.channel,
                                        .is_of_transfers = is_of_transfer,
                                        .is_senders = is_send,
                                        .is_relayed = operation.rank != rank_};
    const trace::Hash key =
        trace::Hash().add(wanted.sender).add(wanted.receiver).add(wanted.channel).add(is_of_transfer).add(is_send);
    const std::scoped_lock lock(lock_);
    // One that once found no room stays out, since its counts would not begin at zero.
    const auto [known, is_new] = entries_.try_emplace(key.value());
    if (is_new && make_room_for(*writer, sizeof wanted)) known->second = &writer->add(wanted);
    if (is_new && known->second == nullptr)
      record_notice("some of NCCL's connections are not followed: there are too many");
    return {known->second};
  }

  void retire() {
    trace::Writer* writer = recorder();
    const std::scoped_lock lock(lock_);
    for (const auto& [key, entry] : std::exchange(entries_, {})) {
      if (writer != nullptr && entry != nullptr) interpose::retire(*writer, writer->ref_of(entry));
    }
  }

 private:
  std::uint64_t identity_;
  int rank_;
  SpinLock lock_{};
  std::unordered_map<std::uint64_t, trace::ConnectionEntry*> entries_;
};

}  // namespace whyhang::interpose::nccl::profiler
