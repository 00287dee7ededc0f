// The barrier check of launches that really happened. A job is diagnosed many times as it runs, so results are kept.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <unordered_map>

#include "analyzer/describe/kernel_findings.h"

namespace whyhang {
namespace {

struct CheckedLaunches {
  std::mutex mutex;
  std::map<std::string, barrier::Module> modules;
  std::unordered_map<std::string, barrier::Result> results;
};

CheckedLaunches& checked_launches() {
  static CheckedLaunches all;
  return all;
}

// The check can say of machine code that it is only that.
std::string path_of_code(const Process& process, const KernelLaunch& launch) {
  const std::string& path = launch.readable.path.empty() ? launch.code : launch.readable.path;
  return path.empty() ? "" : (std::filesystem::path(process.trace_folder) / path).string();
}

std::string key_of_check(const Process& process, const KernelLaunch& launch) {
  std::string key = fmt::format("{}\n{}\n{}\n{}\n{} {} {}", path_of_code(process, launch),
                                launch.readable.modified_unix_time_ns, launch.symbol, launch.device,
                                launch.subgroup_size, fmt::join(launch.grid, ","), fmt::join(launch.block, ","));
  for (const KernelArgument& argument : launch.arguments)
    key.append("\n").append(std::to_string(argument.value.size())).append(":").append(argument.value);
  return key;
}

barrier::Result launch_not_analysed(const KernelLaunch& launch, const std::string& reason, const std::string& help) {
  Finding finding = barrier::describe_skip(launch.name, barrier::Unsupported(reason));
  finding.help = help;
  return {{std::move(finding)}, {.skipped = 1}};
}

barrier::Request request_for(const KernelLaunch& launch) {
  barrier::Request request{.launch = {launch.grid, launch.block, {}, launch.subgroup_size}, .search = false};
  for (std::size_t index = 0; index < launch.arguments.size(); ++index) {
    if (!launch.arguments[index].value.empty()) request.launch.arguments[index].value = launch.arguments[index].value;
  }
  request.target = launch.is_sycl ? barrier::target_of_device(launch.device) : barrier::parse_target(launch.device);
  return request;
}

barrier::Result check_afresh(const std::string& path, const KernelLaunch& launch, CheckedLaunches& checked) {
  if (path.empty()) {
    return launch_not_analysed(
        launch,
        launch.is_sycl ? "no SPIR-V was seen, as happens with a program that is compiled ahead of time"
                       : "no PTX was seen",
        launch.is_sycl ? "add spir64 to -fsycl-targets" : "build with PTX, as `nvcc -arch=sm_80` does");
  }
  struct stat status{};
  const bool is_copy = launch.readable.modified_unix_time_ns == 0;
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return launch_not_analysed(launch, fmt::format("the code was in {}, which is not there", path),
                               is_copy ? "keep the folder `code` beside the traces, and unpack an archive first"
                                       : "analyse the traces where the job ran");
  }
  const std::uint64_t modified = (status.st_mtim.tv_sec * 1'000'000'000ULL) + status.st_mtim.tv_nsec;
  if (!is_copy && modified != launch.readable.modified_unix_time_ns) {
    return launch_not_analysed(launch, fmt::format("the code was in {}, which has changed since", path),
                               "run the job again, or check the file with `whyhang barriers`");
  }
  try {
    const std::string version = fmt::format("{}\n{}", path, modified);
    if (!checked.modules.contains(version)) checked.modules.emplace(version, barrier::Module::from_file(path));
    return checked.modules.at(version).check(launch.symbol, request_for(launch));
  } catch (const barrier::InputError& error) {
    return launch_not_analysed(launch, error.what(), "check the program or library itself with `whyhang barriers`");
  }
}

}  // namespace

const barrier::Result& check_launch(const Process& process, const KernelLaunch& launch) {
  CheckedLaunches& checked = checked_launches();
  const std::string key = key_of_check(process, launch);
  const std::lock_guard lock(checked.mutex);
  if (!checked.results.contains(key))
    checked.results.emplace(key, check_afresh(path_of_code(process, launch), launch, checked));
  return checked.results.at(key);
}

bool was_checked(const Process& process, const KernelLaunch& launch) {
  CheckedLaunches& checked = checked_launches();
  const std::lock_guard lock(checked.mutex);
  return checked.results.contains(key_of_check(process, launch));
}

}  // namespace whyhang
