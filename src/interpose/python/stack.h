// Turns the Python stack into a call site: the user's own frames, without the framework's.
#pragma once

#include <span>
#include <string_view>

#include "interpose/os/scoped.h"
#include "interpose/python/frames.h"
#include "interpose/python/own_packages.h"
#include "trace/frame_origin.h"
#include "trace/writer.h"

namespace whyhang::interpose {

struct PythonCall {
  trace::Ref site;         // the user's innermost frame, or failing that an installed package's
  trace::Ref function;     // the public function of torch.distributed through which the call came
  trace::Ref module;       // the one for which FSDP makes it, or else the innermost that is running
  trace::Ref detail;       // see trace::Record
  trace::Purpose purpose;  // as far as PyTorch's frames show it
  bool in_user_code;
  bool imitates_forward;  // it prepares DDP's reducer as a forward does, and is none
  bool in_handler;
};

// Allocates only at the first sight of a function or line.
PythonCall read_python_stack(trace::Writer& writer);
// The same, but its site also has all the frames that led there. Allocates only at the first sight of a stack.
PythonCall read_whole_python_stack(trace::Writer& writer);

// The frame that has called into C++ stands still until the call returns, and so do its callers. Within this scope they
// are walked only once.
class ScopedSuspendedStack {
 public:
  struct Identity {
    const char* innermost_frame;
    std::uint64_t key;
  };
  ScopedSuspendedStack();

 private:
  ScopedValue<Identity> suspended_;
};

trace::FrameKind kind_of(trace::Writer& writer, const PythonLine& place);

using trace::kUserFramesKept;
trace::Ref site_of(trace::Writer& writer, std::span<const PythonLine> innermost_first);
// Of a line that is not running, and so has no caller.
trace::Ref site_at(trace::Writer& writer, std::string_view file, std::string_view function, std::uint32_t line);

// Whether the calling thread is inside a function of that file. It needs no trace, and is slow.
bool is_called_from(std::string_view end_of_path);

// The thread of dcp.async_save has no frame of the user's, so its calls get the line that is running now.
void note_start_of_background_save(trace::Writer& writer);

// These get the first arguments of PyTorch's functions.
struct ModuleReaders {
  trace::Ref (*find_module)(trace::Writer& writer, const void* object);
  trace::Ref (*note_reduction)(trace::Writer& writer, const void* unit, const char* parameters);
};
void set_module_readers(ModuleReaders readers);

}  // namespace whyhang::interpose
