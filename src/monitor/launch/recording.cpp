#include "monitor/launch/recording.h"

#include <iterator>
#include <sstream>

#include "report/report_options.h"
#include "trace/settings.h"

namespace whyhang {
namespace {

namespace fs = std::filesystem;

fs::path find_library() {
  fs::path library = fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" / "libwhyhang.so";
  if (!fs::exists(library)) throw UsageError(library.string() + " is missing; build or install whyhang again");
  if (library.string().find_first_of(" :") != std::string::npos) {
    throw UsageError("LD_PRELOAD cannot name " + library.string() + "; move whyhang to a path with no space or colon");
  }
  return library;
}

}  // namespace

std::map<std::string, std::string> recording_variables(const JobOptions& job) {
  const std::string library = find_library().string();
  std::map<std::string, std::string> variables{
      {kPreloadVariable, library}, {trace::kDirectorySetting.variable, fs::absolute(job.directory).string()}};
  if (job.kernels) variables[trace::kKernelsSetting.variable] = "1";
  if (job.barriers) variables[trace::kBarriersSetting.variable] = "1";
  if ((job.kernels || job.barriers || trace::records_kernels()) && trace::kInjectionSetting.read().empty())
    variables[trace::kInjectionSetting.variable] = library;
  if (job.nccl_profiler) variables[trace::kNcclProfilerSetting.variable] = "1";
  if (!job.progress.empty()) variables[trace::kProgressSetting.variable] = job.progress;
  return variables;
}

std::vector<std::string> allowed_by_environment() {
  std::istringstream words{std::string(trace::kAllowSetting.read())};
  return {std::istream_iterator<std::string>(words), {}};
}

}  // namespace whyhang
