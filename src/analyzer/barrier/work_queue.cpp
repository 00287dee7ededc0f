#include "analyzer/barrier/work_queue.h"

#include "analyzer/model/parallel.h"

namespace whyhang::barrier {

void WorkQueue::add(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (running_ > 0) {
    tasks_.push_front(std::move(task));
  } else {
    tasks_.push_back(std::move(task));
  }
  changed_.notify_one();
}

void WorkQueue::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !tasks_.empty() || running_ == 0; });
    if (tasks_.empty() || failure_) break;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    ++running_;
    lock.unlock();
    std::exception_ptr failure;
    try {
      task();
    } catch (...) {
      failure = std::current_exception();
    }
    task = nullptr;
    lock.lock();
    --running_;
    if (!failure_) failure_ = failure;
  }
  changed_.notify_all();
}

void WorkQueue::run() {
  run_on_cores(SIZE_MAX, [this] { work(); });
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace whyhang::barrier
