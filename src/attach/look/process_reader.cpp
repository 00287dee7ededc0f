#include "attach/look/process_reader.h"

#include <algorithm>

namespace whyhang::attach {
namespace {

constexpr std::array<std::pair<std::string_view, NativeWait>, 10> kWaitingFunctions{{
    {"_ZN4c10d4Work4wait", NativeWait::work},
    {"_ZN4c10d7Reducer17finalize_backward", NativeWait::work},
    {"_ZN4c10d16ProcessGroupGloo16monitoredBarrier", NativeWait::work},
    {"_ZN4c10d16ProcessGroupGloo8SendWork4wait", NativeWait::send},
    {"_ZN4c10d16ProcessGroupGloo8RecvWork4wait", NativeWait::recv},
    {"_ZN4c10d16ProcessGroupGlooC", NativeWait::constructor},
    {"_ZN4c10d8TCPStore6doWait", NativeWait::store},
    {"_ZN4c10d8TCPStore4wait", NativeWait::store},
    {"_ZN4c10d9FileStore4wait", NativeWait::store},
    {"_ZN4c10d9FileStore3get", NativeWait::store},
}};
// The static variable in FlightRecorder::get(), for any type of event.
constexpr std::string_view kInFlightRecorder = "_ZZN4c10d14FlightRecorder";
constexpr std::string_view kRecorderVariable = "3getEvE8instance";

// Before 3.11 there is no Py_Version, and each release is known by a function that it added.
PythonRuntime find_python(Pid process, const MappedFile& file, SymbolFinder& finder) {
  std::map<std::string, Address> symbols;
  for (const Symbol& symbol : finder.find(
           process, file, {"_PyRuntime", "Py_Version", "Py_NewRef", "PyCMethod_New", "_Py_MergeZeroLocalRefcount"}))
    symbols[symbol.name] = symbol.start;
  if (!symbols.contains("_PyRuntime") || symbols.contains("_Py_MergeZeroLocalRefcount"))
    return {};  // the latter has no GIL
  const int minor_version = symbols.contains("Py_Version")
                                ? ProcessMemory(process).read<std::uint8_t>(symbols["Py_Version"] + 2)
                            : symbols.contains("Py_NewRef")     ? 10
                            : symbols.contains("PyCMethod_New") ? 9
                                                                : 0;
  return {minor_version, symbols["_PyRuntime"]};
}

}  // namespace

std::optional<ProcessReader> ProcessReader::open(Pid process, SymbolFinder& symbols) {
  ProcessReader reader(process, symbols);
  reader.started_ns_ = read_status(process).started_ns;
  reader.files_ = list_mapped_files(process);
  for (const MappedFile& file : reader.files_) {
    if (reader.runtime_.state == 0 && (file.name().starts_with("python") || file.name().starts_with("libpython3")))
      reader.runtime_ = find_python(process, file, symbols);
  }
  if (!Objects::knows_version(reader.runtime_.minor_version)) return std::nullopt;
  return reader;
}

void ProcessReader::find_torch() {
  files_ = list_mapped_files(process_);
  unwinder_.reset();
  runtime_.recorder_variables.clear();
  std::vector<std::string_view> prefixes{kInFlightRecorder};
  for (const auto& [prefix, wait] : kWaitingFunctions) prefixes.push_back(prefix);
  for (const MappedFile& file : files_) {
    if (file.name() != "libtorch_cpu.so" && file.name() != "libtorch_cuda.so") continue;
    for (const Symbol& symbol : symbols_->find(process_, file, prefixes)) {
      if (symbol.name.starts_with(kInFlightRecorder) && symbol.name.ends_with(kRecorderVariable))
        runtime_.recorder_variables.push_back(symbol.start);
      for (const auto& [prefix, wait] : kWaitingFunctions) {
        if (symbol.name.starts_with(prefix)) waiting_functions_.emplace_back(symbol, wait);
      }
    }
  }
}

NativeUnwinder& ProcessReader::unwinder() {
  if (unwinder_ == nullptr) unwinder_ = std::make_unique<NativeUnwinder>(process_, files_);
  return *unwinder_;
}

// The outermost of these functions says most: a monitored barrier is made of sends and receives.
void ProcessReader::add_native_frames(ThreadLook& thread, Memory& memory) {
  thread.native_frames = unwinder().unwind_blocked(thread.id, thread.wait, memory);
  for (const NativeFrame& frame : thread.native_frames) {
    const std::string_view file = std::string_view(frame.file).substr(frame.file.rfind('/') + 1);
    if (file.starts_with("libcuda") || file.starts_with("libnccl")) thread.native_wait = NativeWait::device;
    for (const auto& [symbol, wait] : waiting_functions_) {
      if (symbol.start <= frame.address && frame.address < symbol.end) thread.native_wait = wait;
    }
  }
  if (thread.native_wait != NativeWait::store) return;
  thread.wait.resource = trace::Resource::store_key;
  thread.wait.name.clear();
}

Look ProcessReader::look(Depth depth) {
  const ProcessStatus status = read_status(process_);
  Look found{.time_ns = boot_time_ns(), .is_stopped = status.is_stopped()};
  if (status.has_ended() || status.started_ns != started_ns_) return found;
  if (depth == Depth::everything && waiting_functions_.empty()) find_torch();
  ProcessMemory memory(process_);
  const OtherProcess view(process_, memory);
  const std::map<Pid, Pid> ids = list_threads(process_);
  found.threads.push_back({process_});
  for (const auto& [own_id, id] : ids) {
    if (id != process_) found.threads.push_back({id});
  }
  for (ThreadLook& thread : found.threads) {
    if (depth == Depth::groups) break;
    thread.wait = view.wait_of(thread.id);
    thread.processor_ns = view.processor_ns(thread.id, true);
  }
  found.environment = read_environment(process_);
  read_python_process(memory, runtime_, ids, depth, found);
  std::erase_if(found.threads,
                [&](const ThreadLook& thread) { return thread.id != process_ && thread.frames.empty(); });
  if (depth != Depth::everything) return found;
  for (ThreadLook& thread : found.threads) add_native_frames(thread, memory);
  return found;
}

}  // namespace whyhang::attach
