// What one look at a Python process shows.
#pragma once

#include <set>
#include <string>
#include <vector>
#include "attach/os/native_stack.h"
#include "attach/torch/models.h"
#include "attach/torch/running_call.h"

namespace whyhang::attach {

// Where the native frames of a blocked thread show it to be.
enum class NativeWait : std::uint8_t { unknown, work, send, recv, store, device, constructor };

struct ThreadLook {
  Pid id = 0;
  Address handle = 0;
  PythonFrames frames;
  std::optional<PythonException> exception;
  RunningCall call;
  inspect::SystemWait wait;
  std::uint64_t processor_ns = 0;
  std::vector<NativeFrame> native_frames;
  NativeWait native_wait{};

  bool is_blocked() const { return wait.system_call != 0; }
};

struct Look {
  std::uint64_t time_ns = 0;
  bool is_stopped = false;
  Environment environment;
  std::string torch_version;
  std::vector<ThreadLook> threads;  // the main one first
  std::vector<TorchGroup> groups;
  std::vector<DdpModel> models;
  bool is_exiting = false;
  std::set<Pid> awaited_at_exit;
  std::optional<PythonException> fatal_exception;
  bool is_cut_short = false;
  std::set<std::string> notices;  // what could not be read

  const TorchGroup* default_group() const;
  // It changes when the process makes or finishes a call.
  std::uint64_t progress() const;
};

// What the symbols of a process say.
struct PythonRuntime {
  int minor_version = 0;
  Address state = 0;
  std::vector<Address> recorder_variables;  // each may point to a Flight Recorder
};

enum class Depth : std::uint8_t { stacks, groups, everything };

// Fills in what the memory alone says, for a look that has the waits of its threads. `ids` are as list_threads() gives
// them.
void read_python_process(Memory& memory, const PythonRuntime& runtime, const std::map<Pid, Pid>& ids, Depth depth,
                         Look& look);

}  // namespace whyhang::attach
