#include "interpose/kernels/code_files.h"

#include <execinfo.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <unordered_map>

#include "interpose/loader/loaded_objects.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/spin_lock.h"
#include "interpose/os/unnoticed.h"
#include "interpose/recorder/file_server.h"
#include "interpose/recorder/recorder.h"
#include "interpose/recorder/table_space.h"
#include "interpose/recorder/trace_file.h"
#include "trace/device_entries.h"

namespace whyhang::interpose {
namespace {

constexpr std::hash<std::string_view> kHashOfBytes;

struct CodeTables {
  std::unordered_map<std::size_t, CodeFile> by_kernel;
  std::unordered_map<std::string, std::optional<CodeFile>> by_object;
  std::unordered_map<std::uint64_t, trace::Ref> kernel_entries;
};

struct CodeState {
  SpinLock lock;
  CodeTables* tables;
};
ForkLocal<CodeState> code_state;

template <typename Use>
auto with_code_tables(const Use& use) {
  const std::lock_guard lock(code_state->lock);
  if (code_state->tables == nullptr) code_state->tables = new CodeTables;
  return use(*code_state->tables);
}

// Every rank loads the same modules, and the first to get there writes the file. The bytes may be gone once nobody
// waits for it, and then it gets no name.
bool write_once(std::string_view bytes, const std::string& folder, const std::string& name) {
  const auto is_awaited = std::make_shared<std::atomic<bool>>(true);
  const auto write = [=, path = folder + "/" + name, draft = "." + std::to_string(now_ns()) + ".part"] {
    if (!trace::PathWalk().open_folder(folder, true)) return 0;
    const trace::FilePlace place(path.c_str(), true);
    const auto fill = [&](const trace::Descriptor& file) {
      return allocate(file, bytes.size()) && *is_awaited && file.write_at(bytes.data(), bytes.size()) && *is_awaited;
    };
    return place.open(O_RDONLY) || place.replace(fill, draft) ? 1 : 0;
  };
  try {
    const bool is_written = run_in_trace_folder(write) == 1;
    *is_awaited = false;
    return is_written;
  } catch (const std::runtime_error&) {
    return false;
  }
}

std::optional<CodeFile> read_mapped(const char* path, CodeReader* read) {
  const Unnoticed unnoticed;
  std::array<char, PATH_MAX> absolute{};
  const int descriptor =
      realpath(path, absolute.data()) == nullptr ? -1 : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return std::nullopt;
  struct stat status{};
  const std::size_t size = fstat(descriptor, &status) == 0 ? status.st_size : 0;
  void* bytes = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  close(descriptor);
  if (bytes == MAP_FAILED) return std::nullopt;
  const std::uint64_t modified = (status.st_mtim.tv_sec * 1'000'000'000ULL) + status.st_mtim.tv_nsec;
  std::optional<CodeFile> code = read({static_cast<const char*>(bytes), size}, {absolute.data(), modified});
  munmap(bytes, size);
  return code;
}

std::optional<CodeFile> code_of_object(const LoadedObject& object, CodeReader* read) {
  const std::string path = object.path.empty() ? "/proc/self/exe" : object.path;
  const std::string key = path + " " + std::to_string(reinterpret_cast<std::uintptr_t>(read));
  if (!with_code_tables([&](CodeTables& tables) { return tables.by_object.contains(key); })) {
    const std::optional<CodeFile> code = read_mapped(path.c_str(), read);
    with_code_tables([&](CodeTables& tables) { tables.by_object[key] = code; });
  }
  return with_code_tables([&](CodeTables& tables) { return tables.by_object[key]; });
}

}  // namespace

CodeFile save_code(std::string_view bytes, std::string_view extension) {
  if (bytes.empty()) return {};
  std::string path = "code/" + std::to_string(kHashOfBytes(bytes)) + std::string(extension);
  const Unnoticed unnoticed;
  const std::string folder = trace_directory();
  if (!folder.empty() && write_once(bytes, folder, path)) return {std::move(path)};
  record_notice("the code of some kernels could not be saved in the trace folder");
  return {};
}

void note_definitions(std::span<const std::string_view> kernels, const CodeFile& module) {
  with_code_tables([&](CodeTables& tables) {
    for (const std::string_view kernel : kernels) tables.by_kernel[kHashOfBytes(kernel)] = module;
  });
}

CodeFile module_that_defines(std::string_view kernel) {
  return with_code_tables([&](CodeTables& tables) { return tables.by_kernel[kHashOfBytes(kernel)]; });
}

CodeFile read_code_file(const char* path, CodeReader* read) { return read_mapped(path, read).value_or(CodeFile{}); }

CodeFile code_of_caller(CodeReader* read, std::span<const std::string_view> runtimes) {
  std::array<void*, 64> frames{};
  const std::size_t depth = backtrace(frames.data(), frames.size());
  AddressRange previous;
  for (const void* frame : std::span(frames).first(depth)) {
    const auto object = is_ours(frame) || previous.contains(frame) ? std::nullopt : object_at(frame);
    if (!object) continue;
    previous = object->range;
    if (std::ranges::any_of(runtimes, [&](std::string_view name) { return object->soname.starts_with(name); }))
      continue;
    if (std::optional<CodeFile> code = code_of_object(*object, read)) return *code;
  }
  return {};
}

trace::Ref record_kernel(trace::Writer& writer, std::string_view name, const CodeFile& module,
                         const CodeFile& readable) {
  const std::uint64_t key = trace::Hash().add(name).add(module.path).add(readable.path).value();
  return with_code_tables([&](CodeTables& tables) {
    trace::Ref& ref = tables.kernel_entries[key];
    if (ref != 0) return ref;
    if (!make_room_for(writer, name.size())) {
      record_notice("some kernels were not recorded: the job has launched too many different ones");
      return ref;
    }
    trace::KernelEntry kernel{writer.add_text(name), intern(writer, module.path)};
    if (!readable.path.empty()) {
      const trace::KernelCodeEntry code{readable.modified_unix_time_ns, intern(writer, readable.path)};
      kernel.readable = writer.ref_of(&writer.add(code));
    }
    return ref = writer.ref_of(&writer.add(kernel));
  });
}

}  // namespace whyhang::interpose
