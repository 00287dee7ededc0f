#include "interpose/watchdog/stack_sample.h"

#include <unistd.h>

#include <optional>
#include <utility>

#include "interpose/os/procfs.h"
#include "interpose/python/exceptions.h"
#include "interpose/python/other_threads.h"
#include "interpose/python/own_packages.h"
#include "interpose/watchdog/native_stack.h"

namespace whyhang::interpose {
namespace {

constexpr std::size_t kMaxPythonFrames = 48;
constexpr std::size_t kInnermostFrames = 24;  // beyond these, only the user's are kept
constexpr int kDeepestSampledFrame = 400;

}  // namespace

ThreadSample::ThreadSample(std::uint32_t process, std::uint32_t thread, const char* python)
    : wait(find_system_wait(process, thread)) {
  const bool is_own = std::cmp_equal(process, getpid());
  entry.task = thread;
  entry.owner = is_own ? trace::StackOwner::other_thread : trace::StackOwner::child;
  entry.sample.system_call = wait.system_call;
  add_python_frames(python);
  if (is_own && python != nullptr) add_handled_exception(python);
}

void ThreadSample::add(trace::FrameKind kind, const std::string& file, const std::string& function,
                       std::uint64_t position) {
  trace::StackSample& sample = entry.sample;
  const bool fits = used_ + file.size() + function.size() + 2 <= sample.text.size();
  if (fits && sample.frame_count < sample.frames.size())
    sample.frames[sample.frame_count++] = {position, place_of(file), place_of(function), kind};
}

std::uint16_t ThreadSample::place_of(const std::string& text) {
  const auto [known, is_new] = places_.try_emplace(text, used_);
  if (is_new) used_ += text.copy(&entry.sample.text[used_], text.size()) + 1;
  return known->second;
}

void ThreadSample::add_python_frames(const char* python) {
  std::size_t kept = 0;
  auto frame = BasicPythonFrame<GuardedMemory>::innermost_of(python);
  for (int depth = 0; frame && depth < kDeepestSampledFrame && kept < kMaxPythonFrames;
       frame = frame.caller(), ++depth) {
    const auto place = frame.place();
    const std::string file = place.file();
    const trace::FrameKind kind = kind_in_this_job(file);
    if (file.empty() || (kept >= kInnermostFrames && kind != trace::FrameKind::user)) continue;
    const std::string function = place.function();
    // The frames around this one are those from which the parent forked.
    if (entry.owner == trace::StackOwner::child && function == "_bootstrap" &&
        file.ends_with("/multiprocessing/process.py"))
      break;
    const std::uint32_t number = place.line();
    add(kind, file, function, number);
    lines_.add(file).add(number);
    const bool is_first_of_user = kind == trace::FrameKind::user && !runs_users_code();
    if (is_first_of_user) user_depth_ = kept;
    if (kept++ == 0 || is_first_of_user) line_ = trace::Hash().add(file).add(number).value();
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
  for (const NativeFrame& frame : read_native_stack(static_cast<pid_t>(entry.task)))
    add(trace::FrameKind::native, frame.object, "", frame.address);
}

bool ThreadSample::is_known_to_be_idle() const {
  constexpr std::array kServants{"/tqdm/_monitor.py",
                                 "/torch/utils/data/_utils/pin_memory.py",
                                 "/multiprocessing/queues.py",
                                 "/torch/_inductor/",
                                 "/wandb/",
                                 "/tensorboard/"};
  const trace::StackSample& sample = entry.sample;
  std::string_view file;
  std::string_view function;
  for (const trace::StackFrame& frame : std::span(sample.frames).first(sample.frame_count)) {
    if (std::string_view(&sample.text[frame.file]).ends_with("/threading.py")) continue;
    file = &sample.text[frame.file];
    if (function.empty()) function = &sample.text[frame.function];
  }
  if (!has_python_frames() || (function == "_worker" && file.ends_with("/concurrent/futures/thread.py"))) return true;
  return !runs_users_code() &&
         std::ranges::any_of(kServants, [&](const char* part) { return trace::contains(file, part); });
}

std::uint64_t ThreadSample::place() const {
  return trace::Hash(lines_).add(wait.resource == trace::Resource::store_key ? wait.name : "").value();
}

void ThreadSample::write_to(trace::StackEntry& place) {
  entry.awaited = wait.resource;
  entry.holder = wait.holder;
  trace::set_text(entry.awaited_name, wait.name);
  if (wait.holder != 0) trace::set_text(entry.holder_name, name_of_task(wait.holder));
  std::memcpy(static_cast<void*>(&place), &entry, sizeof entry);
  trace::store(place.checksum, place.sample.checksum());
}

}  // namespace whyhang::interpose
