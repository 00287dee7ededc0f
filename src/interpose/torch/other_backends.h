// Any backend of torch.distributed that has no hooks of its own here. From PyTorch 2.15 on, each of its calls passes
// through the hook that feeds Flight Recorder. That shows a call's start and perhaps its end, but no wait for it.
#pragma once

#include <cstdint>

#include "interpose/torch/abi.h"

namespace whyhang::interpose::torch::other_backends {

// The start of c10d::PreHookArgs.
struct CallArguments {
  std::uint8_t name;
  bool is_async;
  Tensors inputs;
  Tensors outputs;
  std::int64_t root;
  std::int64_t id;
};

// The start of FlightRecorderHook::BackendTarget.
struct Target {
  const char* name;
  std::size_t name_length;
};

void construct(void (*real)(void*, void*, void*), void* hook, void* group, void* ranks);
void destroy(void (*real)(void*), void* hook);
const Target* find_target(const Target* (*real)(const void*, std::uint32_t), const void* hook, std::uint32_t device);
void before_call(void (*real)(void*, const CallArguments*), void* hook, const CallArguments* arguments);
void after_call(void (*real)(void*, const void*), void* hook, const void* arguments);
void on_result(void (*real)(void*, std::int64_t, bool), void* hook, std::int64_t id, bool succeeded);

}  // namespace whyhang::interpose::torch::other_backends
