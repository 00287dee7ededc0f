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

std::string path_in_traces(const Process& process, const std::string& path) {
  return path.empty() ? "" : (std::filesystem::path(process.trace_folder) / path).string();
}

std::string key_of_check(const Process& process, const KernelLaunch& launch) {
  std::string key =
      fmt::format("{}\n{}\n{}\n{}\n{}\n{} {} {}", path_in_traces(process, launch.readable.path),
                  path_in_traces(process, launch.code), launch.readable.modified_unix_time_ns, launch.symbol,
                  launch.device, launch.subgroup_size, fmt::join(launch.grid, ","), fmt::join(launch.block, ","));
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

barrier::Result check_code(const Process& process, const ReadableCode& code, const KernelLaunch& launch,
                           CheckedLaunches& checked) {
  const std::string path = path_in_traces(process, code.path);
  if (path.empty()) {
    return launch_not_analysed(
        launch,
        launch.is_sycl ? "no SPIR-V was seen, as happens with a program that is compiled ahead of time"
                       : "no PTX was seen, and no machine code",
        launch.is_sycl ? "add spir64 to -fsycl-targets" : "build with PTX, as `nvcc -arch=sm_80` does");
  }
  struct stat status{};
  const bool is_copy = code.modified_unix_time_ns == 0;
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) {
    return launch_not_analysed(launch, fmt::format("the code was in {}, which is not there", path),
                               is_copy ? "keep the folder `code` beside the traces, and unpack an archive first"
                                       : "analyse the traces where the job ran");
  }
  const std::uint64_t modified = (status.st_mtim.tv_sec * 1'000'000'000ULL) + status.st_mtim.tv_nsec;
  if (!is_copy && modified != code.modified_unix_time_ns) {
    return launch_not_analysed(launch, fmt::format("the code was in {}, which has changed since", path),
                               "run the job again, or check the file with `whyhang barriers`");
  }
  try {
    const std::string version = fmt::format("{}\n{}\n{}", path, modified, launch.device);
    if (!checked.modules.contains(version))
      checked.modules.emplace(version, barrier::Module::from_file(path, {barrier::architecture_of(launch.device)}));
    return checked.modules.at(version).check(launch.symbol, request_for(launch));
  } catch (const barrier::InputError& error) {
    return launch_not_analysed(launch, error.what(), "check the program or library itself with `whyhang barriers`");
  }
}

// PTX keeps more of the source, such as the masks of shuffles. The machine code that the driver loaded comes next.
barrier::Result check_afresh(const Process& process, const KernelLaunch& launch, CheckedLaunches& checked) {
  if (launch.readable.path.empty()) return check_code(process, {launch.code}, launch, checked);
  barrier::Result result = check_code(process, launch.readable, launch, checked);
  if (result.tally.skipped == 0 || launch.code.empty() || launch.is_sycl) return result;
  barrier::Result of_machine_code = check_code(process, {launch.code}, launch, checked);
  return of_machine_code.tally.skipped == 0 ? of_machine_code : result;
}

}  // namespace

const barrier::Result& check_launch(const Process& process, const KernelLaunch& launch) {
  CheckedLaunches& checked = checked_launches();
  const std::string key = key_of_check(process, launch);
  const std::lock_guard lock(checked.mutex);
  if (!checked.results.contains(key)) checked.results.emplace(key, check_afresh(process, launch, checked));
  return checked.results.at(key);
}

bool was_checked(const Process& process, const KernelLaunch& launch) {
  CheckedLaunches& checked = checked_launches();
  const std::lock_guard lock(checked.mutex);
  return checked.results.contains(key_of_check(process, launch));
}

}  // namespace whyhang
