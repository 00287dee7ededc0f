#include "interpose/cuda/kernel_code.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "interpose/core/fork_local.h"
#include "interpose/core/recorder.h"
#include "interpose/core/spin_lock.h"
#include "interpose/core/trace_file.h"

namespace whyhang::interpose::cuda {
namespace {

struct State {
  SpinLock lock;
  std::unordered_map<std::size_t, std::size_t>* modules;  // hash of a kernel's name, to that of its module
};
ForkLocal<State> state;

constexpr std::hash<std::string_view> kHash;

template <typename T>
T read_at(std::string_view file, std::uint64_t offset) {
  T value{};
  if (offset <= file.size() && sizeof value <= file.size() - offset)
    std::memcpy(&value, file.data() + offset, sizeof value);
  return value;
}

// A cubin is an ELF file with a section `.text.NAME` for each function.
std::vector<std::string_view> functions_in(std::string_view cubin) {
  constexpr std::string_view kPrefix = ".text.";
  const auto header = read_at<Elf64_Ehdr>(cubin, 0);
  const auto section = [&](std::uint64_t index) {
    return read_at<Elf64_Shdr>(cubin, header.e_shoff + (index * header.e_shentsize));
  };
  std::vector<std::string_view> functions;
  for (unsigned index = 0; cubin.starts_with(ELFMAG) && index < header.e_shnum; ++index) {
    const std::uint64_t offset = section(header.e_shstrndx).sh_offset + section(index).sh_name;
    const std::string_view rest = cubin.substr(std::min<std::uint64_t>(offset, cubin.size()));
    if (rest.starts_with(kPrefix)) functions.push_back(rest.substr(kPrefix.size(), rest.find('\0') - kPrefix.size()));
  }
  return functions;
}

std::string file_of(std::size_t module) { return "code/" + std::to_string(module) + ".cubin"; }

// Every rank loads the same modules, and the first to get there writes the file.
bool save(std::string_view cubin, const std::string& path) {
  if (access(path.c_str(), F_OK) == 0) return true;
  if (!fits_file_size_limit(cubin.size())) return false;
  mkdir(path.substr(0, path.rfind('/')).c_str(), 0777);
  const std::string draft = path + "." + std::to_string(now_ns()) + ".part";
  const int descriptor = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0) return false;
  const bool written = write(descriptor, cubin.data(), cubin.size()) == static_cast<ssize_t>(cubin.size());
  const bool saved = close(descriptor) == 0 && written && rename(draft.c_str(), path.c_str()) == 0;
  if (!saved) unlink(draft.c_str());
  return saved;
}

}  // namespace

void keep_code(std::string_view cubin) {
  const std::size_t module = kHash(cubin);
  if (!save(cubin, make_trace_directory() + "/" + file_of(module))) {
    record_notice("the code of some kernels could not be saved in the trace folder");
    return;
  }
  const std::vector<std::string_view> functions = functions_in(cubin);
  const std::lock_guard lock(state->lock);
  if (state->modules == nullptr) state->modules = new std::unordered_map<std::size_t, std::size_t>;
  for (const std::string_view function : functions) (*state->modules)[kHash(function)] = module;
}

std::string code_of(std::string_view kernel) {
  const std::lock_guard lock(state->lock);
  if (state->modules == nullptr) return {};
  const auto found = state->modules->find(kHash(kernel));
  return found == state->modules->end() ? "" : file_of(found->second);
}

}  // namespace whyhang::interpose::cuda
