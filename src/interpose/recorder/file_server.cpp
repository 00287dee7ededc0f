#include "interpose/recorder/file_server.h"

#include <memory>
#include <utility>

#include "interpose/os/file_thread.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/latch.h"
#include "interpose/os/own_threads.h"

namespace whyhang::interpose {
namespace {

struct Task {
  FileWork work;
  int result = 0;
  Latch ended{};
};

ForkLocal<const Task*> overdue_in_trace_folder;

void* perform(void* argument) {
  leave_the_jobs_descriptors();
  Task& task = *static_cast<Task*>(argument);
  task.result = task.work();
  task.ended.open();
  return nullptr;
}

// An overdue task is never freed.
std::optional<int> await(FileWork work, const Task*& overdue) {
  std::unique_ptr<Task> task(new Task{std::move(work)});
  const pthread_t thread = start_joinable_thread("whyhang-folder", perform, task.get());
  if (task->ended.wait_for(kLongestWaitForFilesNs)) {
    pthread_join(thread, nullptr);
    return task->result;
  }
  pthread_detach(thread);
  trace::store(overdue, task.release());
  return std::nullopt;
}

}  // namespace

std::optional<int> run_with_time_limit(FileWork work) {
  const Task* overdue = nullptr;
  return await(std::move(work), overdue);
}

std::optional<int> run_in_trace_folder(FileWork work) {
  return is_trace_folder_overdue() ? std::nullopt : await(std::move(work), *overdue_in_trace_folder);
}

bool is_trace_folder_overdue() {
  const Task* task = trace::load(*overdue_in_trace_folder);
  return task != nullptr && !task->ended.is_open();
}

}  // namespace whyhang::interpose
