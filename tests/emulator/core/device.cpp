#include "core/device.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace emulator {
namespace {

constexpr int kMaxDevices = 8;

int count_visible_devices() {
  const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!variable) return kMaxDevices;
  const std::string_view list = variable;
  if (list.empty() || list.front() == '-') return 0;
  return std::min(kMaxDevices, 1 + static_cast<int>(std::ranges::count(list, ',')));
}

}  // namespace

Device::Device(int index)
    : index_(index),
      default_stream_(std::make_shared<Stream>(StreamOptions{.device = index, .is_default = true})),
      streams_{default_stream_} {}

Stream& Device::per_thread_stream() {
  thread_local Stream* by_device[kMaxDevices] = {};
  Stream*& stream = by_device[index_];
  if (!stream) stream = &create_stream(0, /*non_blocking=*/false);
  return *stream;
}

Stream& Device::create_stream(int priority, bool non_blocking) {
  std::lock_guard lock(mutex_);
  const StreamOptions options{.device = index_, .priority = priority, .non_blocking = non_blocking};
  streams_.push_back(std::make_shared<Stream>(options));
  if (!non_blocking) blocking_streams_.push_back(streams_.back());
  return *streams_.back();
}

void Device::destroy_stream(Stream& stream) {
  // It stays listed until its work is done, so that `synchronize` covers that work.
  stream.enqueue([this, &stream] {
    stream.close();
    std::lock_guard lock(mutex_);
    for (auto* list : {&streams_, &blocking_streams_})
      std::erase_if(*list, [&](const auto& listed) { return listed.get() == &stream; });
  });
}

std::vector<std::shared_ptr<Stream>> Device::streams() {
  std::lock_guard lock(mutex_);
  return streams_;
}

std::vector<std::shared_ptr<Stream>> Device::blocking_streams() {
  std::lock_guard lock(mutex_);
  return blocking_streams_;
}

void Device::synchronize() {
  std::vector<Marker> ends;
  for (const auto& stream : streams()) ends.push_back(stream->end());
  for (const Marker& end : ends) end.wait();
}

int device_count() {
  static const int count = count_visible_devices();
  return count;
}

Device& device(int index) {
  // Never destroyed, here and elsewhere: stream threads outlive static destructors.
  static auto* const devices = [] {
    auto* all = new std::deque<Device>;
    for (int next = 0; next < kMaxDevices; ++next) all->emplace_back(next);
    return all;
  }();
  return devices->at(index);
}

int device_at_bus(const char* bus_id) {
  const char* colon = std::strchr(bus_id, ':');
  return colon ? static_cast<int>(std::strtol(colon + 1, nullptr, 16)) - kFirstPciBus : -1;
}

std::optional<int> device_attribute(cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return 8;
    case cudaDevAttrComputeCapabilityMinor: return 0;
    case cudaDevAttrMultiProcessorCount: return 4;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrMaxThreadsPerBlock:
    case cudaDevAttrMaxBlockDimX:
    case cudaDevAttrMaxBlockDimY: return 1024;
    case cudaDevAttrMaxBlockDimZ: return 64;
    case cudaDevAttrMaxGridDimX: return INT32_MAX;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return 65535;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 2048;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return 32;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor: return 65536;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 48 * 1024;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 163 * 1024;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return 164 * 1024;
    case cudaDevAttrClockRate:
    case cudaDevAttrMemoryClockRate: return 1'000'000;
    case cudaDevAttrCanMapHostMemory:
    case cudaDevAttrHostRegisterSupported:
    case cudaDevAttrCooperativeLaunch:
    case cudaDevAttrUnifiedAddressing: return 1;
    case cudaDevAttrCanUseHostPointerForRegisteredMem:
    case cudaDevAttrGPUDirectRDMASupported:
    case cudaDevAttrClusterLaunch:
    case cudaDevAttrMemoryPoolsSupported: return 0;
    default: return std::nullopt;
  }
}

}  // namespace emulator
