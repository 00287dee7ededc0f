// Looks at one process, through its memory and /proc. It writes nothing to it, and sends it no signal.
#pragma once

#include <memory>
#include <optional>
#include "attach/look/look.h"

namespace whyhang::attach {

class ProcessReader {
 public:
  // None unless the process runs a Python that is known.
  static std::optional<ProcessReader> open(Pid process, SymbolFinder& symbols);

  Pid id() const { return process_; }
  const PythonRuntime& runtime() const { return runtime_; }
  const std::vector<MappedFile>& files() const { return files_; }

  // It has no threads if the process has ended.
  Look look(Depth depth);
  std::vector<NativeFrame> stop_and_unwind(Pid thread) { return unwinder().stop_and_unwind(thread); }

 private:
  ProcessReader(Pid process, SymbolFinder& symbols) : process_(process), symbols_(&symbols) {}

  void find_torch();
  NativeUnwinder& unwinder();
  void add_native_frames(ThreadLook& thread, Memory& memory);

  Pid process_;
  SymbolFinder* symbols_;
  std::uint64_t started_ns_ = 0;
  std::vector<MappedFile> files_;
  PythonRuntime runtime_;
  std::vector<std::pair<Symbol, NativeWait>> waiting_functions_;
  std::unique_ptr<NativeUnwinder> unwinder_;
};

}  // namespace whyhang::attach
