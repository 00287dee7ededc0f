// Unwinds the native stacks of another process's threads.
#pragma once

#include <memory>
#include <vector>
#include "attach/os/object_files.h"

namespace whyhang::attach {

struct NativeFrame {
  Address address = 0;  // in the process
  std::string file;
  Address address_in_file = 0;
};

class NativeUnwinder {
 public:
  NativeUnwinder(Pid process, const std::vector<MappedFile>& files);
  ~NativeUnwinder();

  // From the two registers that /proc shows of a thread in a system call, which are nearly always enough.
  std::vector<NativeFrame> unwind_blocked(Pid thread, const inspect::SystemWait& wait, Memory& memory);
  // Stops the thread for that long, without a signal.
  std::vector<NativeFrame> stop_and_unwind(Pid thread);

  struct Session;

 private:
  std::unique_ptr<Session> session_;
};

}  // namespace whyhang::attach
