#include "analyzer/barrier/sass/nvdisasm.h"

#include <fmt/format.h>
#include <glob.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "analyzer/barrier/read/containers.h"
#include "trace/private_files.h"

namespace whyhang::barrier {
namespace {

constexpr rlim_t kMaxProcessorSeconds = 120;

std::string variable_or(const char* name, const char* otherwise = "") {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : value;
}

std::string first_program_like(const std::string& pattern) {
  glob_t matches{};
  std::string path;
  if (glob(pattern.c_str(), 0, nullptr, &matches) == 0 && access(matches.gl_pathv[0], X_OK) == 0)
    path = matches.gl_pathv[0];
  globfree(&matches);
  return path;
}

// The one that the wheel's extra installs comes first, since it is the newest. Triton, which PyTorch brings, has one
// too.
std::string find_nvdisasm() {
  constexpr std::string_view kOfNvidia = "/lib/python3*/site-packages/nvidia/cu*/bin/nvdisasm";
  constexpr std::string_view kOfTriton = "/lib/python3*/site-packages/triton/backends/nvidia/bin/nvdisasm";
  std::error_code error;
  const std::filesystem::path own = std::filesystem::read_symlink("/proc/self/exe", error).parent_path().parent_path();
  std::vector<std::string> patterns{own.string().append(kOfNvidia)};
  std::vector<std::string> environments{own};
  std::istringstream path(variable_or("PATH"));
  for (std::string folder; std::getline(path, folder, ':');) {
    if (!folder.starts_with('/')) continue;
    patterns.push_back(folder + "/nvdisasm");
    environments.push_back(folder + "/..");
  }
  patterns.push_back(variable_or("CUDA_HOME", "/usr/local/cuda") + "/bin/nvdisasm");
  if (std::filesystem::exists(own / "CMakeCache.txt", error))
    environments.push_back(own / "../.venv");  // of a checkout
  for (const std::string_view place : {kOfNvidia, kOfTriton}) {
    for (std::string environment : environments) patterns.push_back(std::move(environment.append(place)));
  }
  for (const std::string& pattern : patterns) {
    if (std::string found = first_program_like(pattern); !found.empty()) return found;
  }
  return "";
}

trace::Descriptor file_in_memory(std::string_view contents = "") {
  trace::Descriptor file(memfd_create("nvdisasm", MFD_CLOEXEC));
  while (file && !contents.empty()) {
    const ssize_t written = write(file.get(), contents.data(), contents.size());
    if (written < 0) return trace::Descriptor::failure(errno);
    contents.remove_prefix(written);
  }
  return file;
}

std::string contents_of(const trace::Descriptor& file) {
  return std::string(FileBytes(std::filesystem::path(fmt::format("/proc/self/fd/{}", file.get()))).view());
}

}  // namespace

const std::string& nvdisasm_path() {
  static const std::string path = find_nvdisasm();
  return path;
}

NvdisasmOutput run_nvdisasm(std::vector<std::string> options, std::string_view input) {
  const std::array files{file_in_memory(input), file_in_memory(), file_in_memory()};
  if (!files[0] || !files[1] || !files[2]) return {.errors = std::strerror(errno)};
  options.insert(options.begin(), nvdisasm_path());
  options.emplace_back("/proc/self/fd/0");
  std::vector<char*> arguments(options.size() + 1);
  std::ranges::transform(options, arguments.begin(), [](std::string& option) { return option.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int stream = 0; stream < std::ssize(files); ++stream)
    posix_spawn_file_actions_adddup2(&actions, files.at(stream).get(), stream);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments.front(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {.errors = std::strerror(error)};
  const rlimit limit{kMaxProcessorSeconds, kMaxProcessorSeconds};
  prlimit(child, RLIMIT_CPU, &limit, nullptr);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status == 0) return {.text = contents_of(files[1])};
  const std::string errors = contents_of(files[2]);
  return {.errors = errors.empty() ? "it ended without a message" : errors};
}

}  // namespace whyhang::barrier
