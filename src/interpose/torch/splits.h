// The sizes in an all_to_all. They differ between ranks by design, so each is compared with that of its one peer.
#pragma once

#include <cstdint>
#include <span>

#include "interpose/calls/calls.h"
#include "interpose/torch/abi.h"

namespace whyhang::interpose::torch {

struct Splits {
  // A tensor for each peer, or one that is cut into rows: equally, where no rows are given.
  struct Side {
    std::span<const Tensor> tensors;
    const Tensor* whole = nullptr;
    std::span<const std::int64_t> rows;
  };

  Side sent;
  Side received;
};

// Sizes that do not fit their tensor or the group are left out. PyTorch refuses those itself.
void record_splits(trace::Writer& writer, trace::CommunicatorEntry& communicator, const RecordedCall& call,
                   const Splits& splits);

}  // namespace whyhang::interpose::torch
