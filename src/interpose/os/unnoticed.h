#pragma once

#include <pthread.h>

#include <cerrno>

namespace whyhang::interpose {

// For our own system calls on a thread of the job's: its errno is kept, and it cannot be cancelled halfway through.
class Unnoticed {
 public:
  Unnoticed() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_); }
  Unnoticed(const Unnoticed&) = delete;
  Unnoticed& operator=(const Unnoticed&) = delete;
  ~Unnoticed() {
    pthread_setcancelstate(cancel_state_, nullptr);
    errno = error_;
  }

 private:
  int error_ = errno;
  int cancel_state_ = PTHREAD_CANCEL_ENABLE;
};

}  // namespace whyhang::interpose
