// Writing and awaiting a word of memory in stream order.

#include <cuda.h>

#include <atomic>
#include <thread>

#include "core/capture.h"
#include "core/memory.h"
#include "core/switches.h"
#include "driver/calls.h"

using namespace emulator;

namespace {

constexpr std::chrono::microseconds kPollInterval{200};

std::string_view fault() { return switches::kStreamWrites.choice({"unsupported", "lost"}); }

bool exceeds_write_limit() {
  static std::atomic<uint64_t> writes = 0;
  const auto limit = switches::kStreamWriteLimit.number();
  return limit && ++writes > *limit;
}

// Null unless a device can use the address for such a word.
template <typename Word>
Word* word_at(CUdeviceptr address) {
  const auto* pointer = reinterpret_cast<const void*>(address);
  if (address % sizeof(Word) != 0 || !is_device_range(pointer, sizeof(Word))) return nullptr;
  return reinterpret_cast<Word*>(backing_of(pointer));
}

template <typename Word>
CUresult write_value(CUstream handle, CUdeviceptr address, Word value, unsigned flags) {
  return with_stream(handle, [&](Stream& stream) {
    const std::string_view requested_fault = fault();
    if (requested_fault == "unsupported") return cudaErrorNotSupported;
    Word* word = word_at<Word>(address);
    if (!word || flags > CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER) return cudaErrorInvalidValue;
    if (exceeds_write_limit()) return cudaErrorUnknown;
    const auto write = [=, lost = requested_fault == "lost"] {
      if (!lost) std::atomic_ref(*word).store(value);
    };
    return submit(stream, [write](Stream& target) { target.enqueue(write, WorkKind::kStreamWrite); });
  });
}

bool satisfies(uint32_t found, uint32_t value, unsigned condition) {
  switch (condition) {
    case CU_STREAM_WAIT_VALUE_EQ: return found == value;
    case CU_STREAM_WAIT_VALUE_AND: return (found & value) != 0;
    case CU_STREAM_WAIT_VALUE_NOR: return ~(found | value) != 0;
    default: return static_cast<int32_t>(found - value) >= 0;
  }
}

}  // namespace

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  return write_value(stream, address, value, flags);
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr address, cuuint64_t value, unsigned flags) {
  return write_value(stream, address, value, flags);
}

CUresult cuStreamWaitValue32(CUstream handle, CUdeviceptr address, cuuint32_t value, unsigned flags) {
  return with_stream(handle, [&](Stream& stream) {
    if (fault() == "unsupported" || (flags & CU_STREAM_WAIT_VALUE_FLUSH) != 0) return cudaErrorNotSupported;
    auto* word = word_at<uint32_t>(address);
    if (!word || flags > CU_STREAM_WAIT_VALUE_NOR) return cudaErrorInvalidValue;
    return submit_work(stream, [=] {
      while (!satisfies(std::atomic_ref(*word).load(), value, flags)) std::this_thread::sleep_for(kPollInterval);
    });
  });
}
