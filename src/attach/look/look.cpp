#include "attach/look/look.h"

#include <fmt/format.h>
#include <algorithm>
#include "attach/torch/gloo_partner.h"

namespace whyhang::attach {
namespace {

// A thread's object says whether it is a daemon.
std::set<Pid> list_awaited_threads(Interpreter& python, const std::map<Pid, Pid>& ids) {
  Objects& objects = python.objects();
  std::set<Pid> awaited;
  for (const Item& thread : objects.items(objects.find(python.module("threading"), "_active"))) {
    const auto id = ids.find(objects.integer(objects.attribute(thread.value, "_native_id")).value_or(0));
    if (id != ids.end() && objects.integer(objects.attribute(thread.value, "_daemonic")) == 0)
      awaited.insert(id->second);
  }
  return awaited;
}

// The exit handlers and the wait for other threads run with no frame of the program's around them.
bool has_left_the_program(const PythonFrames& frames) {
  return frames.empty() ||
         (frames.back().code->function != "<module>" && frames.back().code->function != "_run_module_as_main");
}

void read_threads(Interpreter& python, const std::map<Pid, Pid>& ids, Look& look) {
  for (ThreadLook& thread : look.threads) {
    const auto found = python.threads().find(thread.id);
    if (found == python.threads().end()) continue;
    thread.handle = found->second.handle;
    thread.frames = python.frames_of(found->second);
    thread.exception = python.handled_exception(found->second);
    const Pid holder = thread.wait.futex == 0 ? 0 : python.holder_of_gil_at(thread.wait.futex);
    if (holder == 0 || holder == thread.id) continue;
    thread.wait.resource = trace::Resource::gil;
    thread.wait.holder = holder;
  }
  look.is_exiting = !look.threads.empty() && has_left_the_program(look.threads.front().frames);
  if (!look.is_exiting) return;
  look.awaited_at_exit = list_awaited_threads(python, ids);
  look.fatal_exception = python.last_uncaught_exception();
}

// A source that fails its checks is left out whole.
template <typename Read>
void try_source(Look& look, std::string_view source, const Read& read) {
  Look with_it = look;
  try {
    read(with_it);
    look = std::move(with_it);
  } catch (const UnexpectedLayout&) {
    look.notices.insert(fmt::format("{} could not be read: this PyTorch is built otherwise than the wheel of {}",
                                    source, look.torch_version));
  }
}

void read_torch(Interpreter& python, const PythonRuntime& runtime, Depth depth, Look& look) {
  look.groups = list_groups(python);
  const TorchLayout* layout = layout_of_version(look.torch_version);
  if (layout == nullptr) {
    look.notices.insert(fmt::format(
        "the objects of PyTorch {} are unknown to this whyhang, so only its stacks were read", look.torch_version));
    return;
  }
  NativeObjects native(python.objects().memory(), *layout);
  std::set<Address> recorders;
  try_source(look, "the counts of the groups' calls",
             [&](Look& into) { recorders = read_backends(python, native, into.groups); });
  if (depth != Depth::everything) return;
  for (const Address variable : runtime.recorder_variables) recorders.insert(native.memory().pointer(variable));
  try_source(look, "Flight Recorder", [&](Look& into) {
    for (const Address recorder : recorders) read_flight_recorder(python, native, recorder, into.groups);
  });
  std::vector<Address> futexes;
  for (const ThreadLook& thread : look.threads) {
    if (thread.wait.futex != 0) futexes.push_back(thread.wait.futex);
  }
  find_gloo_partner(native, futexes, look.groups);
  std::vector<const PythonFrames*> stacks;
  stacks.reserve(look.threads.size());
  for (const ThreadLook& thread : look.threads) stacks.push_back(&thread.frames);
  const std::vector<Address> wrappers = find_ddp_wrappers(python, stacks);
  try_source(look, "the state of DDP", [&](Look& into) {
    for (const Address wrapper : wrappers) into.models.push_back(read_ddp_model(python.objects(), native, wrapper));
  });
}

}  // namespace

const TorchGroup* Look::default_group() const {
  const auto found = std::ranges::find_if(groups, &TorchGroup::is_default);
  return found == groups.end() ? nullptr : &*found;
}

std::uint64_t Look::progress() const {
  trace::Hash key;
  for (const TorchGroup& group : groups) {
    for (const GroupBackend& backend : group.backends) {
      key.add(backend.collectives).add(backend.calls.empty() ? 0 : backend.calls.back().identity);
      key.add(std::ranges::count(backend.calls, false, &GroupCall::is_finished));
    }
  }
  return key.value();
}

void read_python_process(Memory& memory, const PythonRuntime& runtime, const std::map<Pid, Pid>& ids, Depth depth,
                         Look& look) {
  Objects objects(memory, runtime.minor_version);
  try {
    Interpreter python(objects, runtime.state, ids);
    read_threads(python, ids, look);
    if (depth == Depth::stacks) return;
    if (Environment current = python.environment(); !current.empty()) look.environment = std::move(current);
    look.torch_version = objects.text(objects.find(python.module("torch.version"), "__version__"));
    if (look.torch_version.empty()) return;
    read_torch(python, runtime, depth, look);
    for (ThreadLook& thread : look.threads) thread.call = read_running_call(python, thread.frames, look.groups);
  } catch (const TooMuchToRead&) {
    look.is_cut_short = true;
    look.notices.insert("a rank's memory was read only in part, since its objects are too many or lead in circles");
  }
}

}  // namespace whyhang::attach
