// The threads, frames and modules of a Python in another process.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include "attach/os/procfs.h"
#include "attach/python/objects.h"
#include "inspect/python_code.h"
#include "trace/host_entries.h"

namespace whyhang::attach {

// The names are those of the trace's entries, into which these go.
struct CodeObject {
  std::string file;
  std::string function;
  trace::FrameKind kind{};
  inspect::LineTable lines{};
  std::string instructions;
  std::vector<trace::JumpEntry> jumps;
};

struct PythonFrame {
  std::shared_ptr<const CodeObject> code;
  std::uint32_t line = 0;
  std::uint32_t offset = 0;
  Address address = 0;  // while it runs

  bool is(std::string_view end_of_path, std::string_view function) const {
    return code->function == function && code->file.ends_with(end_of_path);
  }
};
// From the innermost.
using PythonFrames = std::vector<PythonFrame>;

std::uint64_t key_of(const PythonFrames& frames);

struct PythonException {
  std::string type;
  PythonFrames frames;  // of its traceback
  trace::ExceptionCause cause{};
};

struct PythonThread {
  Address state = 0;
  Address handle = 0;  // its pthread_t
};

class Interpreter {
 public:
  // `threads` are the process's, by the ids that it knows them by.
  Interpreter(Objects& objects, Address runtime, const std::map<Pid, Pid>& threads);

  Objects& objects() const { return objects_; }
  // By the ids that this machine knows them by. There are none before Python has started, and once it has ended.
  const std::map<Pid, PythonThread>& threads() const { return threads_; }

  PythonFrames frames_of(const PythonThread& thread);
  PythonFrame frame_at(Address code, int offset);
  // Their keys are their names.
  std::vector<Item> locals_of(const PythonFrame& frame);
  std::vector<Item> globals_of(const PythonFrame& frame);

  std::optional<PythonException> handled_exception(const PythonThread& thread);
  // The one that has ended the program, or an interactive command.
  std::optional<PythonException> last_uncaught_exception();
  // The thread that holds the GIL, if the futex on which another one waits is the GIL's.
  Pid holder_of_gil_at(Address futex);

  // The globals of a module, if it has been imported.
  std::vector<Item> module(std::string_view name);
  // With what the program has changed since it started.
  Environment environment();

 private:
  void find_threads(Address runtime, const std::map<Pid, Pid>& ids);
  void find_modules();
  std::shared_ptr<const CodeObject> code_at(Address code);
  std::optional<PythonException> describe(Address exception);

  Objects& objects_;
  Memory& memory_;
  inspect::Opcodes opcodes_{};
  Address state_ = 0;
  std::map<Pid, PythonThread> threads_;
  std::optional<std::vector<Item>> modules_;
  std::unordered_map<Address, std::shared_ptr<const CodeObject>> codes_;
};

}  // namespace whyhang::attach
