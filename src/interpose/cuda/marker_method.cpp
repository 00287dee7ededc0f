#include "interpose/cuda/marker_method.h"

#include <sys/mman.h>
#include <unistd.h>

#include "interpose/cuda/event_markers.h"
#include "interpose/os/fork_local.h"
#include "interpose/recorder/recorder.h"
#include "trace/entries.h"
#include "trace/settings.h"

namespace whyhang::interpose::cuda {
namespace {

constexpr std::size_t kWordsBytes = 1U << 16U;  // a whole page on every system
constexpr std::size_t kTestTimeline = kMaxTimelines;
static_assert((kTestTimeline + 1) * sizeof(std::uint32_t) <= kWordsBytes);
constexpr std::uint64_t kLongestTestNs = 1'000'000'000;

struct State {
  MarkerMethod method;
  std::uint32_t* words;
};
ForkLocal<State> state;

// By polling, since a synchronizing call could hang the job on a sick device.
template <typename IsDone>
bool happens_in_time(const IsDone& is_done) {
  for (const std::uint64_t deadline = now_ns() + kLongestTestNs; !is_done(); usleep(100)) {
    if (now_ns() > deadline) return false;
  }
  return true;
}

// The tests return what is wrong, or nothing.
std::string test_stream_writes(CUstream stream) {
  CUdeviceptr address = 0;
  if (const CUresult error = find_device_address(kTestTimeline, address))
    return "host memory cannot be mapped: " + name_of(error);
  if (const CUresult error = driver()->write_value(stream, address, 1, 0)) return name_of(error);
  return happens_in_time([] { return trace::load(state->words[kTestTimeline]) == 1; }) ? ""
                                                                                       : "a test write did not arrive";
}

std::string test_events(CUstream stream) {
  CUevent event = nullptr;
  CUresult result = driver()->create_event(&event, CU_EVENT_DISABLE_TIMING);
  if (result != CUDA_SUCCESS) return name_of(result);
  result = driver()->record_event(event, stream);
  if (result == CUDA_SUCCESS)
    happens_in_time([&] { return (result = driver()->query_event(event)) != CUDA_ERROR_NOT_READY; });
  driver()->destroy_event(event);
  return result == CUDA_SUCCESS ? start_polling_events() : name_of(result);
}

void settle(MarkerMethod method, const std::string& how) {
  record_feature(trace::kStreamProgressFeature, method != MarkerMethod::off, how);
  trace::store(state->method, method);
}

void run_tests(bool tries_stream_writes) {
  // Ours rather than the driver's, so that it outlives the context. Shared, so that a fork cannot move it.
  void* words = mmap(nullptr, kWordsBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const ScopedRelaxedCapture relaxed;
  CUstream stream = nullptr;
  const CUresult error =
      words == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : driver()->create_stream(&stream, CU_STREAM_NON_BLOCKING);
  if (error != CUDA_SUCCESS) {
    turn_markers_off("its self-test cannot start: " + name_of(error));
    return;
  }
  state->words = static_cast<std::uint32_t*>(words);
  const std::string writes = tries_stream_writes ? test_stream_writes(stream) : "not tried";
  const std::string events = writes.empty() ? "" : test_events(stream);
  driver()->destroy_stream(stream);
  if (writes.empty()) {
    settle(MarkerMethod::stream_writes, "by stream writes");
  } else if (events.empty()) {
    settle(MarkerMethod::events, tries_stream_writes ? "by events (stream writes: " + writes + ")" : "by events");
  } else {
    turn_markers_off("its self-tests failed (stream writes: " + writes + "; events: " + events + ")");
  }
}

}  // namespace

MarkerMethod marker_method() { return trace::load(state->method); }

void choose_marker_method() {
  MarkerMethod method = marker_method();
  if (method != MarkerMethod::undecided || (find_driver() != nullptr && current_context() == nullptr)) return;
  if (!trace::compare_exchange(state->method, method, MarkerMethod::testing)) return;
  const std::string variable = trace::kProgressSetting.variable;
  const std::string_view wanted = trace::kProgressSetting.read();
  if (wanted == "off") {
    settle(MarkerMethod::off, variable + "=off");
  } else if (wanted != "auto" && wanted != "events" && wanted != "writes") {
    turn_markers_off(variable + " is none of auto, events, writes and off");
  } else if (driver() == nullptr) {
    settle(MarkerMethod::off, "the job has not loaded NVIDIA's driver");
  } else {
    run_tests(wanted == "writes");
  }
}

void turn_markers_off(const std::string& reason) {
  MarkerMethod method = marker_method();
  if (method == MarkerMethod::off || !trace::compare_exchange(state->method, method, MarkerMethod::off)) return;
  settle(MarkerMethod::off, reason);
  say("not following the device's progress: " + reason + "; the job goes on");
}

std::span<std::uint32_t, kMaxTimelines> marker_words() {
  return std::span<std::uint32_t, kMaxTimelines>(state->words, kMaxTimelines);
}

// A reset of the device undoes the registration, so this asks anew for every timeline.
CUresult find_device_address(std::size_t timeline, CUdeviceptr& address) {
  CUresult result = driver()->device_pointer(&address, state->words, 0);
  if (result != CUDA_SUCCESS) {
    const ScopedRelaxedCapture relaxed;
    result = driver()->register_memory(state->words, kWordsBytes,
                                       CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (result == CUDA_SUCCESS) result = driver()->device_pointer(&address, state->words, 0);
  }
  address += timeline * sizeof(std::uint32_t);
  return result;
}

}  // namespace whyhang::interpose::cuda
