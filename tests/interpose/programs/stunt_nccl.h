// An NCCL for one process, in whose all_reduce a test can do what it likes.
#pragma once

#include <nccl.h>

#include <cstddef>
#include <functional>

using Stunt = std::function<void()>;

inline ncclComm_t make_communicator() {
  ncclComm_t communicator = nullptr;
  ncclCommInitAll(&communicator, 1, nullptr);
  return communicator;
}

inline ncclResult_t all_reduce(ncclComm_t communicator, const Stunt& stunt = {}, std::size_t count = 1) {
  return ncclAllReduce(&stunt, nullptr, count, ncclFloat, ncclSum, communicator, nullptr);
}
