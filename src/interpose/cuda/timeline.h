// A counter that one stream advances: see trace/device_entries.h.
#pragma once

#include <cstdint>
#include <span>

#include "interpose/cuda/driver.h"
#include "interpose/cuda/event_markers.h"
#include "trace/device_entries.h"
#include "trace/writer.h"

namespace whyhang::interpose::cuda {

// Never freed, but handed on when its communicator is gone. NCCL lets one thread at a time use a communicator, and so
// its timelines.
class Timeline {
 public:
  // The timeline of a communicator, or with none that of the kernels, on a stream that is not capturing. `context` is
  // needed only for a default stream. Null while markers are off.
  static Timeline* find(trace::Writer& writer, trace::Ref communicator, CUstream stream, CUcontext context);
  static std::span<Timeline* const> all();  // may hold nulls

  // Values must rise.
  void mark(std::uint32_t value);
  void skip(std::uint32_t value) { trace::store(entry_.skipped, value); }
  std::uint32_t progress() const { return trace::load(word_); }
  bool has_passed(std::uint32_t value) const { return trace::is_at_least(progress(), value); }
  bool is_capturing() const;
  void publish();
  void release();

  trace::TimelineEntry& entry() const { return entry_; }
  trace::Ref ref() const { return ref_; }
  CUcontext context() const { return context_; }
  std::uint64_t stream_key() const { return stream_key_; }

  std::uint32_t launches = 0;
  // The marker that a non-blocking launch is still to get. Zero once the stream is destroyed and must not be touched.
  std::uint32_t owed_end = 0;

 private:
  Timeline(trace::Writer& writer, trace::Ref communicator, CUstream stream, CUcontext context, std::size_t index);
  [[gnu::cold, gnu::noinline]] static Timeline* create(trace::Writer& writer, std::uint64_t key,
                                                       trace::Ref communicator, CUstream stream, CUcontext context);

  static Timeline* take_over(trace::Ref communicator, CUstream stream, CUcontext context);

  trace::TimelineEntry& entry_;
  trace::Ref ref_;
  CUstream stream_;
  CUcontext context_;
  std::uint64_t stream_key_;
  std::uint32_t& word_;
  CUdeviceptr address_ = 0;
  EventQueue* events_ = nullptr;
  bool is_released_ = false;
};

void freeze_timelines(trace::Ref communicator);
// For a communicator that has been destroyed.
void release_timelines(trace::Ref communicator);

}  // namespace whyhang::interpose::cuda
