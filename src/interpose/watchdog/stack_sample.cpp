#include "interpose/watchdog/stack_sample.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "interpose/os/procfs.h"
#include "interpose/python/exceptions.h"
#include "interpose/python/other_threads.h"
#include "interpose/python/own_packages.h"
#include "interpose/watchdog/native_stack.h"

namespace whyhang::interpose {
namespace {

constexpr int kDeepestSampledFrame = 400;

// A signal ends a sleep or a poll early. Python then goes on with it, but a program in C would run past its hang.
bool survives_a_signal(const SystemWait& wait) {
  constexpr std::array kRestarted{SYS_futex,   SYS_read,  SYS_write,  SYS_recvfrom, SYS_recvmsg, SYS_sendto,
                                  SYS_sendmsg, SYS_wait4, SYS_waitid, SYS_flock,    SYS_fcntl,   SYS_ioctl};
  return wait.system_call == 0 || std::ranges::count(kRestarted, static_cast<int>(wait.system_call) - 1) != 0;
}

}  // namespace

ThreadSample::ThreadSample(std::uint32_t process, std::uint32_t thread, const char* python) {
  wait = find_system_wait(process, thread);
  const bool is_own = std::cmp_equal(process, getpid());
  entry.task = thread;
  entry.owner = is_own ? trace::StackOwner::other_thread : trace::StackOwner::child;
  add_python_frames(python);
  if (is_own && python != nullptr) add_handled_exception(python);
}

void ThreadSample::add_python_frames(const char* python) {
  auto frame = innermost_frame_of<GuardedMemory>(python);
  for (int depth = 0; frame && depth < kDeepestSampledFrame; frame = frame.caller(), ++depth) {
    const auto place = frame.place();
    const std::string file = place.file();
    const trace::FrameKind kind = kind_in_this_job(file);
    if (keeps(kind, file) && !add_python_frame(kind, file, place.function(), place.line())) break;
  }
}

void ThreadSample::add_handled_exception(const char* python) {
  const char* exception = exception_being_handled<GuardedMemory>(python);
  if (exception == nullptr) return;
  std::array<char, 64> type{};
  const char* name =
      python_field<const char*, GuardedMemory>(python_pointer<GuardedMemory>(exception, kObjectType), kTypeName);
  GuardedMemory::copy(type.data(), name, type.size() - 1);
  std::optional<BasicPythonLine<GuardedMemory>> origin;
  const char* traceback = traceback_in<GuardedMemory>(exception, python_layout()->exception_trace);
  for (int depth = 0; traceback != nullptr && depth < kDeepestSampledFrame; ++depth) {
    const auto place = place_in_traceback<GuardedMemory>(traceback);
    if (kind_in_this_job(place.file()) == trace::FrameKind::user) origin = place;
    traceback = traceback_in<GuardedMemory>(traceback, kTracebackNext);
  }
  if (origin && type[0] != '\0' && !is_control_flow<GuardedMemory>(exception))
    add(trace::FrameKind::exception, origin->file(), type.data(), origin->line());
}

void ThreadSample::add_native_frames() {
  if (!has_python_frames() && !survives_a_signal(wait)) return;
  for (const NativeFrame& frame : read_native_stack(static_cast<pid_t>(entry.task)))
    add(trace::FrameKind::native, frame.object, "", frame.address);
}

void ThreadSample::write_to(trace::StackEntry& place) {
  describe_wait(wait.holder != 0 ? name_of_task(wait.holder) : "");
  std::memcpy(static_cast<void*>(&place), &entry, sizeof entry);
  trace::store(place.checksum, place.sample.checksum());
}

}  // namespace whyhang::interpose
