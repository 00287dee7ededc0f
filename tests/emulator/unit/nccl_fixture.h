#pragma once

#include <nccl.h>

#include <array>
#include <thread>

#include "support.h"

using Ints = std::vector<int>;
inline constexpr int kRanks = 3;

// One thread drives every rank, which works only because no operation blocks the host once its peers are connected.
class Nccl : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(ncclCommInitAll(comms.data(), kRanks, nullptr), ncclSuccess);
    for (int rank = kRanks - 1; rank >= 0; --rank) {
      cudaSetDevice(rank);
      streams[rank] = new_stream();
    }
  }

  void TearDown() override {
    for (ncclComm_t comm : comms) EXPECT_EQ(ncclCommAbort(comm), ncclSuccess);
    for (cudaStream_t stream : streams) EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  }

  // Rank r contributes r + 2.
  template <typename T>
  float all_reduce(ncclDataType_t type, ncclRedOp_t reduction) {
    T* values = on_device(std::vector{T(2.0F), T(3.0F), T(4.0F)});
    for (int rank = 0; rank < kRanks; ++rank) {
      ncclAllReduce(values + rank, values + rank, 1, type, reduction, comms[rank], streams[rank]);
    }
    return static_cast<float>(read_after(streams[0], values, 1)[0]);
  }

  template <typename Call>
  ncclResult_t in_group(Call call) {
    ncclGroupStart();
    for (int rank = 0; rank < kRanks; ++rank) call(rank);
    return ncclGroupEnd();
  }

  void connect(int sender, int receiver) {
    ncclGroupStart();
    ncclSend(nullptr, 0, ncclInt32, receiver, comms[sender], streams[sender]);
    ncclRecv(nullptr, 0, ncclInt32, sender, comms[receiver], streams[receiver]);
    ASSERT_EQ(ncclGroupEnd(), ncclSuccess);
    for (const int rank : {sender, receiver}) cudaStreamSynchronize(streams[rank]);
  }

  // The pause gives an operation that wrongly finishes the time to do so.
  bool is_stuck(int rank) {
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    return cudaStreamQuery(streams[rank]) == cudaErrorNotReady;
  }

  std::array<ncclComm_t, kRanks> comms{};
  std::array<cudaStream_t, kRanks> streams{};
};

inline ncclResult_t state_of(ncclComm_t comm) {
  ncclResult_t state = ncclInternalError;
  ncclCommGetAsyncError(comm, &state);
  return state;
}

// Polls until the state is another.
inline ncclResult_t state_after(ncclResult_t passing, ncclComm_t comm) {
  while (state_of(comm) == passing) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  return state_of(comm);
}

inline bool is_waiting(const std::future<ncclResult_t>& call) {
  return call.wait_for(std::chrono::milliseconds(30)) == std::future_status::timeout;
}
