// A rank's calls from all its groups in one order, and which of them each thread waits for.
#pragma once

#include <deque>
#include <map>
#include <vector>
#include "attach/look/rank_history.h"

namespace whyhang::attach {

struct RankCall : GroupCall {
  const TorchGroup* group = nullptr;
  const GroupBackend* backend = nullptr;
  std::uint64_t made_ns = 0;
  std::int32_t tag = 0;
  const ThreadLook* caller = nullptr;  // if it is still in the call
  trace::Purpose purpose{};
  bool in_backward = false;
  const DdpModel* model = nullptr;
  std::uint32_t step = 0;
  std::uint32_t bucket = 0;
};

struct ThreadWait {
  trace::WaitKind kind{};
  const RankCall* call = nullptr;
  std::uint64_t since_ns = 0;
};

struct RankCalls {
  std::deque<RankCall> all;
  std::map<Pid, ThreadWait> waits;

  const RankCall* first_open_on_device() const;
};

// `unix_offset_ns` is added to a time since the boot.
RankCalls list_calls(const RankHistory& rank, std::uint64_t unix_offset_ns, std::uint64_t timeout_ns);

}  // namespace whyhang::attach
