#include "interpose/os/file_thread.h"

#include <sched.h>

#include <cstdlib>

#include "interpose/os/fork_local.h"
#include "interpose/os/latch.h"
#include "interpose/os/own_threads.h"
#include "trace/format.h"
#include "trace/private_files.h"

namespace whyhang::interpose {
namespace {

constexpr long kCloseRange = 436;  // since Linux 5.9
constexpr unsigned kCloseRangeUnshare = 2;
constexpr const char* kOwnDescriptors = "/proc/thread-self/fd";

struct FileThread {
  pthread_t thread;
  void (*work)(const void*);  // null to end it
  const void* argument;
  void (*meanwhile)();
  Latch asked;
  Latch done;
};
ForkLocal<FileThread> file_thread;

void* serve(void*) {
  leave_the_jobs_descriptors();
  while (true) {
    file_thread->asked.wait();
    file_thread->asked.close();
    if (file_thread->work == nullptr) return nullptr;
    file_thread->work(file_thread->argument);
    file_thread->done.open();
  }
}

}  // namespace

void close_descriptors_from(int first) {
  if (syscall(kCloseRange, first, ~0U, 0) == 0) return;
  syscall(SYS_close, first);  // makes room for the next
  const trace::Descriptor folder = trace::Descriptor::open(kOwnDescriptors, O_RDONLY | O_DIRECTORY);
  trace::for_each_name(folder, [&](const char* name) {
    const auto number = static_cast<int>(std::strtol(name, nullptr, 10));
    if (number > first && number != folder.get()) syscall(SYS_close, number);
  });
  constexpr int kMaxGuessedDescriptors = 65536;
  for (int number = first; !folder && number < kMaxGuessedDescriptors; ++number) syscall(SYS_close, number);
}

void leave_the_jobs_descriptors() {
  if (syscall(kCloseRange, 0, ~0U, kCloseRangeUnshare) == 0) return;
  // A copy that was left open would keep one of the job's pipes or sockets from ending.
  if (access(kOwnDescriptors, R_OK) == 0 && unshare(CLONE_FILES) == 0) close_descriptors_from(0);
}

void start_file_thread() { file_thread->thread = start_joinable_thread("whyhang-files", serve, nullptr); }

void stop_file_thread() {
  if (file_thread->thread == pthread_t{}) return;
  file_thread->work = nullptr;
  file_thread->asked.open();
  pthread_join(std::exchange(file_thread->thread, {}), nullptr);
}

void call_while_file_thread_works(void (*meanwhile)()) { file_thread->meanwhile = meanwhile; }

void on_file_thread(void (*work)(const void*), const void* argument) {
  file_thread->work = work;
  file_thread->argument = argument;
  file_thread->asked.open();
  while (!file_thread->done.wait_for(trace::kHeartbeatPeriodNs)) {
    if (file_thread->meanwhile != nullptr) file_thread->meanwhile();
  }
  file_thread->done.close();
}

std::string_view read_on_file_thread(const char* path, std::span<char> buffer, off_t offset) {
  ssize_t size = 0;
  on_file_thread([&] { size = trace::Descriptor::open(path, O_RDONLY).read_at(buffer.data(), buffer.size(), offset); });
  return {buffer.data(), size < 0 ? 0 : static_cast<std::size_t>(size)};
}

}  // namespace whyhang::interpose
