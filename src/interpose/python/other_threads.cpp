// The way to a thread's id leads from _PyRuntime through the interpreter and the thread's state to its pthread_t. None
// of these has a stable layout, so each field is found by the value that it must have for the calling thread.
#include "interpose/python/other_threads.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "interpose/os/file_thread.h"
#include "interpose/os/fork_local.h"
#include "interpose/os/procfs.h"
#include "interpose/python/api.h"
#include "interpose/python/frames.h"
#include "trace/atomic.h"

namespace whyhang::interpose {
namespace {

constexpr std::uintptr_t kPageBytes = 4096;

struct ThreadList {
  const char* runtime;  // stored last
  std::size_t runtime_interpreter;
  std::size_t interpreter_thread;
  std::size_t thread_handle;
  std::size_t handle_id;
};
constinit ThreadList thread_list{};  // a forked child has the same

struct State {
  ScopedPageCache* cache;
  bool is_exiting;
  std::array<std::uint32_t, 32> awaited_at_exit;
};
ForkLocal<State> state;

template <typename Value>
std::size_t find_field(const void* object, Value value, std::size_t within = 2048) {
  for (std::size_t offset = 0; offset < within; offset += sizeof(Value)) {
    if (python_field<Value>(static_cast<const char*>(object), offset) == value) return offset;
  }
  return kAbsent;
}

// "00000000 fe:01 1234": the offset, the device and the inode in a line of /proc/PID/maps.
std::string_view mapped_file_in(std::string_view line) {
  const std::size_t start = line.find(' ', line.find(' ') + 1) + 1;
  return line.substr(start, line.find("  ", start) - start);
}

// Where a child that was not forked has what this process has at the address.
const char* in_child(const char* address, std::uint32_t child) {
  constexpr std::size_t kLargestMaps = 1 << 20;
  const std::string own = read_from_proc("/proc/self/maps", kLargestMaps);
  const auto code = reinterpret_cast<std::uintptr_t>(python().Py_IsInitialized);
  for (std::size_t line = 0, end = 0; (end = own.find('\n', line)) != std::string::npos; line = end + 1) {
    char* rest = nullptr;
    const std::uintptr_t start = std::strtoull(&own[line], &rest, 16);
    if (code < start || code >= std::strtoull(rest + 1, nullptr, 16)) continue;
    const std::string theirs = read_from_proc(path_in_proc(child, "maps"), kLargestMaps);
    const std::size_t same = theirs.find(mapped_file_in(std::string_view(own).substr(line, end - line)));
    if (same == std::string::npos) break;
    return address + (std::strtoull(&theirs[theirs.rfind('\n', same) + 1], nullptr, 16) - start);
  }
  return nullptr;
}

long long number_in(PythonObject* object, const char* attribute) {
  PythonObject* value = object == nullptr ? nullptr : python().PyObject_GetAttrString(object, attribute);
  const long long number = value == nullptr ? -1 : python().PyLong_AsLongLong(value);
  python().Py_DecRef(value);
  python().PyErr_Clear();
  return number;
}

void copy_own_memory(char* to, std::uintptr_t address, std::size_t bytes) {
  const iovec here{to, bytes};
  const iovec there{reinterpret_cast<void*>(address), bytes};
  // By the thread's own id, since the main thread may have ended.
  ssize_t got = process_vm_readv(static_cast<pid_t>(syscall(SYS_gettid)), &here, 1, &there, 1, 0);
  if (got < 0 && errno != EFAULT)  // some containers forbid it
    got = std::ssize(read_on_file_thread("/proc/self/mem", {to, bytes}, static_cast<off_t>(address)));
  if (got != static_cast<ssize_t>(bytes)) std::memset(to, 0, bytes);
}

}  // namespace

ScopedPageCache::ScopedPageCache() { state->cache = this; }

ScopedPageCache::ScopedPageCache(std::uint32_t child) : path_of_child_(path_in_proc(child, "mem")) {
  state->cache = this;
}

ScopedPageCache::~ScopedPageCache() { state->cache = nullptr; }

const std::string& ScopedPageCache::page_at(std::uintptr_t address) {
  constexpr std::size_t kMaxPages = 2048;
  if (pages_.size() == kMaxPages) pages_.clear();
  const auto [page, is_new] = pages_.try_emplace(address, kPageBytes, '\0');
  if (!is_new) return page->second;
  if (path_of_child_.empty())
    copy_own_memory(page->second.data(), address, kPageBytes);
  else
    read_on_file_thread(path_of_child_.c_str(), page->second, static_cast<off_t>(address));
  return page->second;
}

void GuardedMemory::copy(void* to, const char* from, std::size_t bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(from);
  if (state->cache == nullptr) return copy_own_memory(static_cast<char*>(to), address, bytes);
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t within = (address + done) % kPageBytes;
    done += state->cache->page_at(address + done - within).copy(static_cast<char*>(to) + done, bytes - done, within);
  }
}

void learn_thread_list() {
  const char* thread = python_thread();
  const auto* runtime = static_cast<const char*>(dlsym(RTLD_DEFAULT, "_PyRuntime"));
  if (thread == nullptr || runtime == nullptr) return;
  const char* interpreter = python_pointer(thread, kThreadInterpreter);
  const char* newest = thread;
  while (const char* newer = python_pointer(newest, kThreadPrevious)) newest = newer;
  const ThreadList found{nullptr, find_field(runtime, interpreter), find_field(interpreter, newest, 1 << 14),
                         find_field(thread, pthread_self()),
                         find_field(reinterpret_cast<void*>(pthread_self()), static_cast<pid_t>(syscall(SYS_gettid)))};
  if (std::max({found.runtime_interpreter, found.interpreter_thread, found.thread_handle, found.handle_id}) == kAbsent)
    return;
  thread_list = found;
  trace::store(thread_list.runtime, runtime);
}

std::map<std::uint32_t, const char*> list_python_threads(std::uint32_t process) {
  constexpr int kMaxThreads = 1024;  // freed memory may point at itself
  std::map<std::uint32_t, const char*> threads;
  const char* runtime = trace::load(thread_list.runtime);
  if (runtime != nullptr && std::cmp_not_equal(process, getpid())) runtime = in_child(runtime, process);
  if (runtime == nullptr) return threads;
  const char* interpreter = python_pointer<GuardedMemory>(runtime, thread_list.runtime_interpreter);
  const char* thread = python_pointer<GuardedMemory>(interpreter, thread_list.interpreter_thread);
  for (int count = 0; thread != nullptr && count < kMaxThreads; ++count) {
    const char* handle = python_pointer<GuardedMemory>(thread, thread_list.thread_handle);
    // A state that is made for a new thread has its maker's handle at first, and the maker's own comes later.
    threads[python_field<std::uint32_t, GuardedMemory>(handle, thread_list.handle_id)] = thread;
    thread = python_pointer<GuardedMemory>(thread, kThreadNext);
  }
  threads.erase(0);
  return threads;
}

void note_python_exit() {
  if (trace::load(state->is_exiting)) return;
  const PythonApi& api = python();
  PythonObject* threading = api.PyImport_ImportModule("threading");
  PythonObject* threads = threading == nullptr ? nullptr : api.PyObject_CallMethod(threading, "enumerate", nullptr);
  std::size_t kept = 0;
  for (ssize_t index = 0; threads != nullptr && index < api.PySequence_Size(threads); ++index) {
    PythonObject* thread = api.PySequence_GetItem(threads, index);
    if (number_in(thread, "daemon") == 0 && kept < state->awaited_at_exit.size())
      trace::store(state->awaited_at_exit[kept++], static_cast<std::uint32_t>(number_in(thread, "native_id")));
    api.Py_DecRef(thread);
  }
  api.Py_DecRef(threads);
  api.Py_DecRef(threading);
  api.PyErr_Clear();
  trace::store(state->is_exiting, true);
}

bool is_python_exiting() { return trace::load(state->is_exiting); }

bool is_awaited_at_exit(std::uint32_t thread) {
  return is_python_exiting() && std::ranges::count(state->awaited_at_exit, thread) != 0;
}

}  // namespace whyhang::interpose
