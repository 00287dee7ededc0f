#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>

namespace whyhang::barrier {

// Tasks that may add more. What they add runs first, so few of the large things that they share are alive at a time.
class WorkQueue {
 public:
  void add(std::function<void()> task);
  // Runs them on all cores. After a task has thrown no other is started, and this throws the same.
  void run();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  std::size_t running_ = 0;
  std::exception_ptr failure_;
};

}  // namespace whyhang::barrier
