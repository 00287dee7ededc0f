#pragma once

#include <driver_types.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/stream.h"

namespace emulator {

inline constexpr size_t kDeviceMemoryBytes = size_t{16} << 30U;
inline constexpr char kDeviceName[] = "CPU emulator (not a GPU)";

// A device and its primary context. Each process has its own; ranks meet only in NCCL.
class Device {
 public:
  explicit Device(int index);

  int index() const { return index_; }
  Stream& default_stream() { return *default_stream_; }
  Stream& per_thread_stream();
  Stream& create_stream(int priority, bool non_blocking);
  void destroy_stream(Stream& stream);
  std::vector<std::shared_ptr<Stream>> streams();
  // The few of them that are ordered against the default stream.
  std::vector<std::shared_ptr<Stream>> blocking_streams();
  void synchronize();

  bool context_is_active() const { return used_by_runtime || retained > 0; }

  std::atomic<bool> used_by_runtime = false;
  std::atomic<uint64_t> resets = 0;
  std::atomic<int> retained = 0;  // Through the driver.
  // Set by a failed kernel, and reported by every later wait or query.
  std::atomic<cudaError_t> fault = cudaSuccess;
  // An endless kernel has taken all of it.
  std::atomic<bool> is_full = false;

 private:
  const int index_;
  const std::shared_ptr<Stream> default_stream_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Stream>> streams_;
  std::vector<std::shared_ptr<Stream>> blocking_streams_;
};

// Eight, or as many as CUDA_VISIBLE_DEVICES lists.
int device_count();
inline bool is_device(int index) { return index >= 0 && index < device_count(); }
Device& device(int index);

inline constexpr int kFirstPciBus = 0xa0;  // As in real_nccl/topology.xml.
// Takes an id such as 0000:a0:00.0. The result may be no device.
int device_at_bus(const char* bus_id);

// Empty for an attribute that is not modelled. The driver numbers its attributes in the same way.
std::optional<int> device_attribute(cudaDeviceAttr attribute);

}  // namespace emulator
