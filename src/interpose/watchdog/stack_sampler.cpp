// Looks at where the threads of a process stand once it has stopped making calls, ever more rarely. It needs neither
// the GIL nor any help from them.
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "interpose/calls/threads.h"
#include "interpose/os/file_thread.h"
#include "interpose/os/fork_local.h"
#include "interpose/python/exceptions.h"
#include "interpose/recorder/recorder.h"
#include "interpose/watchdog/native_stack.h"
#include "interpose/watchdog/system_waits.h"
#include "interpose/watchdog/watchdog.h"

namespace whyhang::interpose {
namespace {

constexpr std::uint64_t kFirstSampleNs = 500'000'000;
constexpr std::uint64_t kLongestPauseNs = 20'000'000'000;
constexpr std::size_t kMaxPythonFrames = 48;
constexpr std::size_t kInnermostFrames = 24;  // beyond these, only the user's are kept
constexpr int kDeepestSampledFrame = 400;

// Memory that has been unmapped reads as zeros, where a plain read would end the job.
struct GuardedMemory {
  static inline pid_t reader = 0;

  static void copy(void* to, const char* from, std::size_t bytes) {
    const iovec here{to, bytes};
    const iovec there{const_cast<char*>(from), bytes};
    ssize_t got = process_vm_readv(reader, &here, 1, &there, 1, 0);
    if (got < 0 && errno != EFAULT) {  // some containers forbid it
      const auto offset = static_cast<off_t>(reinterpret_cast<std::uintptr_t>(from));
      got = std::ssize(read_on_file_thread("/proc/self/mem", {static_cast<char*>(to), bytes}, offset));
    }
    if (got != static_cast<ssize_t>(bytes)) std::memset(to, 0, bytes);
  }
};

struct SampledThread {
  trace::StackEntry* entry;
  std::uint64_t looked_ns;
  std::uint64_t processor_ns;
  std::uint64_t line;
};

struct Sampler {
  std::uint64_t records_begun;
  std::uint64_t quiet_since_ns;
  std::uint64_t due_ns;
  std::array<SampledThread, trace::kPassingThreadSlot> threads;
};
ForkLocal<Sampler> sampler;

class SampleBuilder {
 public:
  explicit SampleBuilder(trace::StackSample& sample) : sample_(sample) {}

  void add(trace::FrameKind kind, const std::string& file, const std::string& function, std::uint64_t position) {
    const bool fits = used_ + file.size() + function.size() + 2 <= sample_.text.size();
    if (fits && sample_.frame_count < sample_.frames.size())
      sample_.frames[sample_.frame_count++] = {position, place_of(file), place_of(function), kind};
  }

 private:
  std::uint16_t place_of(const std::string& text) {
    const auto [known, is_new] = places_.try_emplace(text, used_);
    if (is_new) used_ += text.copy(&sample_.text[used_], text.size()) + 1;
    return known->second;
  }

  trace::StackSample& sample_;
  std::map<std::string, std::uint16_t> places_;
  std::size_t used_ = 0;
};

// Returns a key of the user's innermost line, or else of the innermost.
std::uint64_t add_python_frames(SampleBuilder& builder, const char* thread) {
  std::uint64_t line = 0;
  bool is_users_line = false;
  std::size_t kept = 0;
  auto frame = BasicPythonFrame<GuardedMemory>::innermost_of(thread);
  for (int depth = 0; frame && depth < kDeepestSampledFrame && kept < kMaxPythonFrames;
       frame = frame.caller(), ++depth) {
    const auto place = frame.place();
    const std::string file = place.file();
    const trace::FrameKind kind = kind_in_this_job(file);
    if (file.empty() || (kept >= kInnermostFrames && kind != trace::FrameKind::user)) continue;
    const std::uint32_t number = place.line();
    builder.add(kind, file, place.function(), number);
    if (kept++ == 0 || (kind == trace::FrameKind::user && !is_users_line))
      line = trace::Hash().add(file).add(number).value();
    is_users_line = is_users_line || kind == trace::FrameKind::user;
  }
  return line;
}

void add_handled_exception(SampleBuilder& builder, const char* thread) {
  const char* exception = thread == nullptr ? nullptr : exception_being_handled<GuardedMemory>(thread);
  if (exception == nullptr) return;
  std::array<char, 64> type{};
  const char* name =
      python_field<const char*, GuardedMemory>(python_pointer<GuardedMemory>(exception, kObjectType), kTypeName);
  GuardedMemory::copy(type.data(), name, type.size() - 1);
  std::optional<BasicPythonLine<GuardedMemory>> origin;
  const char* traceback = python_pointer<GuardedMemory>(exception, python_layout()->exception_trace);
  for (int depth = 0; traceback != nullptr && depth < kDeepestSampledFrame; ++depth) {
    const auto place = place_in_traceback<GuardedMemory>(traceback);
    if (kind_in_this_job(place.file()) == trace::FrameKind::user) origin = place;
    traceback = python_pointer<GuardedMemory>(traceback, kTracebackNext);
  }
  if (origin && type[0] != '\0' && !is_control_flow<GuardedMemory>(exception))
    builder.add(trace::FrameKind::exception, origin->file(), type.data(), origin->line());
}

void sample_thread(trace::Writer& writer, const KnownThread& thread, std::uint64_t now, bool with_native_frames) {
  const std::uint32_t id = trace::load(thread.entry->id);
  SampledThread& before = sampler->threads[thread.entry->slot];
  if (id == 0 || trace::load(thread.entry->wait.kind) != trace::WaitKind::none) {
    before.line = 0;
    return;
  }
  if (before.entry == nullptr) before.entry = &writer.add(trace::StackEntry{.thread = thread.entry->slot});
  trace::StackSample sample{sampler->records_begun, now, sampler->quiet_since_ns};
  const std::uint64_t processor_ns = now_ns(thread.processor_time);
  const std::uint64_t busy_ns = processor_ns - std::min(std::exchange(before.processor_ns, processor_ns), processor_ns);
  sample.busy_permille = busy_ns * 1000 / std::max<std::uint64_t>(now - std::exchange(before.looked_ns, now), 1);
  const SystemWait wait = find_system_wait(id);
  sample.system_call = wait.system_call;

  SampleBuilder builder(sample);
  const std::uint64_t line = add_python_frames(builder, thread.python);
  add_handled_exception(builder, thread.python);
  const bool has_moved =
      std::exchange(before.line, line) != line || before.entry->sample.records_begun != sample.records_begun;
  sample.same_line_since_ns = has_moved || line == 0 ? now : before.entry->sample.same_line_since_ns;
  for (const NativeFrame& frame :
       with_native_frames ? read_native_stack(static_cast<pid_t>(id)) : std::vector<NativeFrame>{})
    builder.add(trace::FrameKind::native, frame.object, "", frame.address);
  before.entry->awaited_file = wait.file;
  before.entry->lock_holder = wait.lock_holder;
  std::memcpy(static_cast<void*>(&before.entry->sample), &sample, sizeof sample);
  trace::store(before.entry->checksum, before.entry->sample.checksum());
}

}  // namespace

void sample_stacks_if_due(trace::Writer& writer, std::uint64_t now) {
  trace::Header& header = writer.header();
  const std::uint64_t records = trace::load(header.records_begun);
  if (std::exchange(sampler->records_begun, records) != records || sampler->quiet_since_ns == 0) {
    sampler->quiet_since_ns = now;
    sampler->due_ns = now + kFirstSampleNs;
  }
  const bool is_asked = trace::load(header.wants_native_stacks) != 0;
  if (now < sampler->due_ns && !is_asked) return;
  sampler->due_ns = now + std::clamp((now - sampler->quiet_since_ns) / 2, kFirstSampleNs, kLongestPauseNs);
  if (is_asked) sampler->due_ns = now + kLongestPauseNs;  // the next sample would replace the answer

  GuardedMemory::reader = static_cast<pid_t>(syscall(SYS_gettid));
  for (const KnownThread& slot : known_threads()) {
    const KnownThread thread{trace::load(slot.entry), slot.python, slot.processor_time};  // the slot may be reused
    if (thread.entry != nullptr) sample_thread(writer, thread, now, is_asked);
  }
  if (is_asked) trace::store(header.wants_native_stacks, 0);
}

}  // namespace whyhang::interpose
