#include "attach/torch/gloo_partner.h"

#include <pthread.h>
#include <cstddef>

namespace whyhang::attach {
namespace {

// gloo::transport::tcp::UnboundBuffer, whose header the wheels lack.
struct UnboundBuffer {
  Address virtual_functions;
  Address data;
  std::uint64_t bytes;
  std::array<Address, 2> context;
  pthread_mutex_t mutex;
  std::array<pthread_cond_t, 2> conditions;
  std::array<std::uint8_t, 2> is_aborted;
  std::int32_t receives;
  std::int32_t last_source;
  std::int32_t sends;
  std::int32_t last_destination;
};

std::optional<UnboundBuffer> buffer_awaited_at(NativeObjects& native, Address futex) {
  const Address last = (futex & ~Address{alignof(UnboundBuffer) - 1}) - offsetof(UnboundBuffer, conditions);
  for (Address back = 0; back < sizeof(UnboundBuffer::conditions); back += alignof(UnboundBuffer)) {
    if (native.class_of(last - back) == "N4gloo9transport3tcp13UnboundBufferE")
      return native.memory().read<UnboundBuffer>(last - back);
  }
  return std::nullopt;
}

}  // namespace

// Nothing ties a buffer to its call, so there must be one of each.
void find_gloo_partner(NativeObjects& native, const std::vector<Address>& futexes, std::vector<TorchGroup>& groups) {
  std::vector<std::pair<GroupCall*, std::int32_t>> open;
  for (TorchGroup& group : groups) {
    for (GroupBackend& backend : group.backends) {
      for (GroupCall& call : backend.calls) {
        if (!call.is_finished && !call.is_on_device) open.emplace_back(&call, group.size);
      }
    }
  }
  if (open.size() != 1 || open.front().first->is_transfer()) return;
  std::vector<UnboundBuffer> buffers;
  for (const Address futex : futexes) {
    if (const std::optional<UnboundBuffer> buffer = buffer_awaited_at(native, futex)) buffers.push_back(*buffer);
  }
  if (buffers.size() != 1) return;
  const auto call = open.front().first;
  const std::int32_t size = open.front().second;
  const UnboundBuffer& buffer = buffers.front();
  const auto is_rank_or_none = [size](std::int32_t rank) { return rank >= trace::kNoPeer && rank < size; };
  if (buffer.is_aborted == decltype(buffer.is_aborted){} && is_rank_or_none(buffer.last_source) &&
      is_rank_or_none(buffer.last_destination))
    call->partner = buffer.last_destination != trace::kNoPeer ? buffer.last_destination : buffer.last_source;
}

}  // namespace whyhang::attach
