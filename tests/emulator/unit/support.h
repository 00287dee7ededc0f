#pragma once

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <future>
#include <memory>
#include <vector>

inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream = nullptr;
  EXPECT_EQ(cudaStreamCreateWithFlags(&stream, flags), cudaSuccess);
  return stream;
}

inline cudaEvent_t new_event() {
  cudaEvent_t event = nullptr;
  EXPECT_EQ(cudaEventCreate(&event), cudaSuccess);
  return event;
}

inline uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

// Sets an environment variable for as long as it lives.
class Setting {
 public:
  Setting(const char* variable, const char* value) : variable_(variable) { setenv(variable, value, 1); }
  ~Setting() { unsetenv(variable_); }

 private:
  const char* variable_;
};

// Holds a stream up until it is opened or destroyed.
class Gate {
 public:
  explicit Gate(cudaStream_t stream) {
    const auto wait = [](void* opened) { std::unique_ptr<Opened>(static_cast<Opened*>(opened))->wait(); };
    cudaLaunchHostFunc(stream, wait, new Opened(opener_.get_future()));
  }

  void open() { opener_.set_value(); }

 private:
  using Opened = std::future<void>;
  std::promise<void> opener_;
};

// Device memory that lasts as long as the test program, since freeing it would wait for every stream.
template <typename T>
T* on_device(const std::vector<T>& values) {
  void* start = nullptr;
  EXPECT_EQ(cudaMalloc(&start, values.size() * sizeof(T)), cudaSuccess);
  cudaMemcpy(start, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return static_cast<T*>(start);
}

template <typename T>
std::vector<T> read_after(cudaStream_t stream, const T* start, size_t count) {
  std::vector<T> values(count);
  cudaMemcpyAsync(values.data(), start, count * sizeof(T), cudaMemcpyDeviceToHost, stream);
  return values;
}
