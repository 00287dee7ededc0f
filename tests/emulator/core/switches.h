// The environment variables that turn faults and optional behaviour on. docs/emulator.md says what each does.

#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

namespace emulator {

// Read at every call that it affects, on the caller's thread, so a job can set it for one rank or from one step on.
// A value that makes no sense ends the process: a test must not pass because its fault was misspelt.
class Switch {
 public:
  explicit constexpr Switch(const char* variable) : variable_(variable) {}

  // Empty when unset.
  std::string_view text() const;
  bool is_on() const { return choice({"0", "1"}) == "1"; }
  std::string_view choice(std::initializer_list<std::string_view> allowed) const;
  std::optional<uint64_t> number() const;

 private:
  [[noreturn]] void reject() const;

  const char* variable_;
};

namespace switches {

inline constexpr Switch kStreamWrites{"WHYHANG_EMULATOR_STREAM_WRITES"};
inline constexpr Switch kStreamWriteLimit{"WHYHANG_EMULATOR_STREAM_WRITE_LIMIT"};
inline constexpr Switch kRefuseHostRegister{"WHYHANG_EMULATOR_REFUSE_HOST_REGISTER"};
inline constexpr Switch kDriverEvents{"WHYHANG_EMULATOR_DRIVER_EVENTS"};
inline constexpr Switch kHoldsOtherStreams{"WHYHANG_EMULATOR_HOLDS_OTHER_STREAMS"};
inline constexpr Switch kGuardDeviceMemory{"WHYHANG_EMULATOR_GUARD_DEVICE_MEMORY"};
inline constexpr Switch kEndlessKernel{"WHYHANG_EMULATOR_ENDLESS_KERNEL"};
inline constexpr Switch kEndlessKernelFillsDevice{"WHYHANG_EMULATOR_ENDLESS_KERNEL_FILLS_DEVICE"};
inline constexpr Switch kOneNcclKernelAtATime{"WHYHANG_EMULATOR_ONE_NCCL_KERNEL_AT_A_TIME"};
inline constexpr Switch kTeardownWaitsForPeers{"WHYHANG_EMULATOR_TEARDOWN_WAITS_FOR_PEERS"};
inline constexpr Switch kDeadLink{"WHYHANG_EMULATOR_DEAD_LINK"};
inline constexpr Switch kRemoteErrorRank{"WHYHANG_EMULATOR_REMOTE_ERROR_RANK"};
inline constexpr Switch kSystemErrorRank{"WHYHANG_EMULATOR_SYSTEM_ERROR_RANK"};
inline constexpr Switch kUsageErrorRank{"WHYHANG_EMULATOR_USAGE_ERROR_RANK"};
inline constexpr Switch kConnectingBlocks{"WHYHANG_EMULATOR_CONNECTING_BLOCKS"};
inline constexpr Switch kMismatchesComplete{"WHYHANG_EMULATOR_MISMATCHES_COMPLETE"};
inline constexpr Switch kSmallSendsComplete{"WHYHANG_EMULATOR_SMALL_SENDS_COMPLETE"};
inline constexpr Switch kCupti{"WHYHANG_EMULATOR_CUPTI"};

// CUDA's own.
inline constexpr Switch kMaxConnections{"CUDA_DEVICE_MAX_CONNECTIONS"};

// NCCL's own.
inline constexpr Switch kNcclCommBlocking{"NCCL_COMM_BLOCKING"};
inline constexpr Switch kNcclCommId{"NCCL_COMM_ID"};

}  // namespace switches
}  // namespace emulator
