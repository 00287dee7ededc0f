// Runs a probe under the library, and says part by part what that showed. Nothing is called working that the probe's
// trace does not show.
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <fstream>
#include <iostream>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "analyzer/ingest/trace/process_trace.h"
#include "analyzer/ingest/trace/trace_location.h"
#include "cli/options.h"
#include "cli/selftest/checks.h"
#include "doctor_probe_source.h"
#include "monitor/watched_job.h"
#include "report/page.h"
#include "trace/ddp_entries.h"
#include "trace/device_entries.h"
#include "trace/entries.h"
#include "trace/snapshots/round.h"

namespace whyhang::cli {
namespace {

namespace fs = std::filesystem;

// What a probe said, and what was recorded of it. It writes lines of the form `@name value`. It tells `trying PART`
// before each step, and `PART_error` if that failed.
struct Examination {
  std::map<std::string, std::string> facts;
  std::vector<std::string> library_lines;  // what the library said on stderr
  std::string bad_end;                     // how the probe ended, unless it ran to its end and exited well
  std::optional<trace::Trace> trace;

  bool has(const std::string& name) const { return facts.contains(name); }
  std::string fact(const std::string& name) const { return has(name) ? facts.at(name) : ""; }
};

// Inside the folder that jobs would use, so that its storage is what gets tested. The library creates it.
class ScratchFolder {
 public:
  explicit ScratchFolder(const fs::path& parent)
      : path_(fs::absolute(parent) / fmt::format("doctor-{:08x}", std::random_device()())) {
    std::error_code error;
    for (fs::path folder = path_.parent_path(); fs::symlink_status(folder, error).type() == fs::file_type::not_found;
         folder = folder.parent_path())
      new_parents_.push_back(folder);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code error;
    fs::remove_all(path_, error);
    for (const fs::path& folder : new_parents_) rmdir(folder.c_str());
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  std::vector<fs::path> new_parents_;
};

// In memory, since the disk may be what is wrong.
fs::path make_output_file() {
  const int descriptor = memfd_create("doctor", MFD_CLOEXEC);
  if (descriptor < 0) throw UsageError(fmt::format("cannot hold the probe's output: {}", std::strerror(errno)));
  return fs::canonical("/proc/self") / "fd" / std::to_string(descriptor);
}

// Returns how it ended, unless that was well.
std::string run_probe(JobOptions job, const fs::path& output) {
  if (job.command.empty()) {
    job.command = {fs::read_symlink("/proc/self/exe"), kDoctorProbeCommand, output};
  } else {
    job.command.insert(job.command.end(), {"-c", kPythonModules[0].second, output});
  }
  // One rank needs no network, and must not join a real job.
  for (const char* variable : {"NCCL_COMM_ID", "NCCL_COMM_BLOCKING"}) unsetenv(variable);
  const std::map<std::string, std::string> environment{{"GLOO_SOCKET_IFNAME", "lo"}, {"NCCL_SOCKET_IFNAME", "lo"}};
  job.kernels = true;
  WatchedJob probe(job, kDoctorTimeout, {.environment = environment, .stdout_to_stderr = true, .ends_with_us = true});

  constexpr double kLongestTimeout = 86400;
  const double seconds = std::min(job.timeout.value_or(kDoctorTimeout), kLongestTimeout);
  if (const auto signal = probe.tree().wait(std::chrono::milliseconds(static_cast<std::int64_t>(seconds * 1000))))
    return fmt::format("was cut short by a signal ({})", strsignal(signal->si_signo));
  const auto& status = probe.tree().status();
  if (!status) return fmt::format("did not end within {} s", seconds);
  return *status == 0 ? "" : describe_status(*status);
}

void read_output(const fs::path& output, Examination& examination) {
  constexpr std::string_view kLibraryPrefix = "whyhang: ";
  std::ifstream file(output);
  for (std::string line; std::getline(file, line);) {
    const std::size_t space = line.find(' ');
    if (line.starts_with('@') && space != std::string::npos)
      examination.facts[line.substr(1, space - 1)] = line.substr(space + 1);
    if (line.starts_with(kLibraryPrefix)) examination.library_lines.push_back(line.substr(kLibraryPrefix.size()));
  }
}

std::optional<trace::Trace> read_trace(const fs::path& folder) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().extension() != trace::kExtension) continue;
    const TraceLocation location = list_traces_in(entry.path()).at(0);
    trace::Trace trace = location.read();
    // A probe that was killed leaves its live file.
    if (location.host() != nullptr)
      trace::save_ended_traces(location.live_file().parent_path().c_str(), folder.native());
    return trace;
  }
  return std::nullopt;
}

// The command is a Python, or empty for the native probe. It leaves nothing behind in the folder.
Examination examine(const JobOptions& options) {
  const ScratchFolder folder(options.directory);
  const fs::path output = make_output_file();
  JobOptions job = options;
  job.directory = folder.path();
  Examination examination{.bad_end = run_probe(job, output)};
  read_output(output, examination);
  if (examination.bad_end.empty() && !examination.has("finished")) examination.bad_end = "ended without an answer";
  examination.trace = read_trace(folder.path());
  return examination;
}

constexpr std::string_view kWorks = "ok";
constexpr std::string_view kFails = "FAILS";
constexpr std::string_view kLimited = "limited";
constexpr std::string_view kAbsent = "absent";
constexpr std::string_view kUntested = "untested";

struct Result {
  std::string_view status;
  std::string found;
  std::string unseen;
  std::string help;
};

const std::string kNameYourPython = "run `whyhang doctor -- PYTHON` with the Python of your job";

bool has_recorded_call(const Examination& seen, trace::Backend backend) {
  return seen.trace && std::ranges::any_of(seen.trace->records(), [&](const trace::Record& record) {
           const auto communicator = seen.trace->get<trace::CommunicatorEntry>(record.subject);
           return record.kind == trace::RecordKind::call && communicator && communicator->backend == backend;
         });
}

bool has_nccl_communicator(const Examination& seen) {
  return seen.trace && std::ranges::any_of(seen.trace->all<trace::CommunicatorEntry>(), [](const auto& communicator) {
           return communicator.second.backend == trace::Backend::nccl;
         });
}

bool has_recorded_step(const Examination& seen) {
  return seen.trace && std::ranges::any_of(seen.trace->all<trace::ModelEntry>(), [](const auto& model) {
           return model.second.round.state == trace::RoundState::finished;
         });
}

Result judge_library(const Examination& seen) {
  if (seen.has("preloaded")) return {kWorks, "libwhyhang.so is preloaded"};
  if (seen.facts.empty()) return {kUntested, "the probe did not start"};
  return {kFails, "libwhyhang.so was not loaded", "anything",
          "use a dynamically linked Python, and no wrapper that clears LD_PRELOAD"};
}

Result judge_storage(const Examination& seen, const fs::path& directory) {
  const std::string folder = fs::absolute(directory);
  if (!seen.has("preloaded")) return {kUntested, folder};
  if (!seen.trace || seen.trace->header().state == trace::ProcessState::gave_up) {
    return {kFails, seen.library_lines.empty() ? "no trace appeared in " + folder : seen.library_lines.back(),
            "anything", "point WHYHANG_DIR or -o at a folder that you can write to"};
  }
  const trace::Header& header = seen.trace->header();
  const fs::path live(trace::text_of(header.live_path));
  return {kWorks,
          fmt::format("{}, {:.1f} MB a rank{}", folder, static_cast<double>(header.file_bytes()) / 1e6,
                      live.empty() ? "" : ", as snapshots of a file in " + live.parent_path().parent_path().string())};
}

Result judge_pytorch(const Examination& seen) {
  if (!seen.has("python")) return {kUntested, "no Python was run", "", kNameYourPython};
  const std::string python = "Python " + seen.fact("python");
  if (seen.has("no_pytorch")) return {kAbsent, python + " has no PyTorch", "Gloo calls, and DDP's parameters"};
  const std::string version = seen.has("pytorch") ? seen.fact("pytorch") + " on " + python : python;
  if (seen.has("pytorch_error")) {
    return {kFails, version + ": " + seen.fact("pytorch_error"), "",
            "check that a DDP step on Gloo runs in this Python without whyhang"};
  }
  if (!seen.trace || (seen.fact("trying") == "pytorch" && !seen.has("finished")) || !seen.has("pytorch"))
    return {kUntested, version};
  const bool calls = has_recorded_call(seen, trace::Backend::gloo);
  const bool steps = has_recorded_step(seen);
  if (calls && steps) return {kWorks, version + ": a Gloo call and a DDP step were recorded"};
  return {
      calls || steps ? kLimited : kFails, version + ": not all of a DDP step on Gloo was recorded",
      fmt::format("{}{}{}", calls ? "" : "Gloo calls", calls || steps ? "" : ", and ", steps ? "" : "DDP's parameters"),
      "use an official build of PyTorch; one linked statically or with -Bsymbolic cannot be hooked"};
}

Result judge_driver(const Examination& seen) {
  if (seen.has("device")) return {kWorks, seen.fact("driver") + ", " + seen.fact("device")};
  const std::string help = "for a job on GPUs, run this on one of its machines, inside its container";
  if (seen.has("driver_error")) return {kAbsent, seen.fact("driver_error"), "", help};
  if (seen.has("device_error"))
    return {kLimited, seen.fact("driver") + ", but no device: " + seen.fact("device_error"), "", help};
  return {kUntested, seen.has("driver") ? seen.fact("driver") : "the probe did not get this far"};
}

Result judge_nccl(const Examination& seen) {
  if (!seen.has("nccl")) {
    if (seen.has("pytorch")) return {kAbsent, "this PyTorch has none"};
    if (seen.has("nccl_error"))
      return {kAbsent, seen.fact("nccl_error"), "", kNameYourPython + ", or add NCCL's folder to LD_LIBRARY_PATH"};
    return {kUntested, "the probe did not load it", "",
            seen.has("no_pytorch") ? "run `whyhang doctor` alone, with NCCL's folder in LD_LIBRARY_PATH" : ""};
  }
  const std::string found =
      seen.fact("nccl") + (seen.has("nccl_static") ? ", linked statically into " + seen.fact("nccl_static")
                                                   : ", shared library " + seen.fact("nccl_path"));
  const bool recorded = has_recorded_call(seen, trace::Backend::nccl);
  // A communicator of one rank tells the profiler of no call.
  if (!recorded && has_nccl_communicator(seen) && seen.has("nccl_ran")) {
    return {kLimited, found + ": seen through its profiler interface", "reductions, creations, errors and graphs",
            "use a build that links libnccl.so to see those too"};
  }
  if (!recorded && seen.has("nccl_static") && !seen.has("nccl_ran") && seen.has("nccl_has_profiler"))
    return {kUntested, found + ": its profiler interface needs a GPU"};
  if (!recorded && (seen.has("nccl_static") || (seen.has("nccl_ran") && seen.trace))) {
    return {kFails, found + ": its calls bypass the library", "NCCL's calls, and the GPU's progress through them",
            "use NCCL 2.28 or later, or a build that links libnccl.so: PyTorch's wheels on PyPI, or USE_SYSTEM_NCCL=1 "
            "from source"};
  }
  if (seen.has("nccl_error"))
    return {kFails, found + ": " + seen.fact("nccl_error"), "", "run your job with NCCL_DEBUG=WARN for NCCL's reason"};
  if (recorded && seen.has("nccl_ran")) return {kWorks, found + ": an all_reduce was recorded"};
  return {kUntested, found + (seen.has("device") ? "" : ": a call needs a GPU")};
}

// The library tests these itself once it has seen an NCCL communicator.
Result judge_feature(const Examination& seen, std::string_view name, std::string unseen, std::string help) {
  Result result{kUntested, "its self-test needs NCCL and a GPU"};
  if (!seen.trace) return result;
  const auto features = latest_features(*seen.trace);
  if (!features.contains(name)) return result;
  const trace::FeatureEntry& latest = value_at(features, name);
  std::string state(seen.trace->text(latest.state));
  if (latest.works != 0) return {kWorks, std::move(state)};
  return {kLimited, std::move(state), std::move(unseen), std::move(help)};
}

Result judge_kernels(const Examination& seen) {
  const std::string unseen = "the name of a kernel that never ends";
  Result result = judge_feature(seen, trace::kKernelsFeature, unseen, "");
  if (result.status == kWorks) {
    const bool saw_kernel = !seen.trace->all<trace::KernelEntry>().empty();
    result.found +=
        saw_kernel ? " (with --kernels): a launch was recorded" : " (with --kernels): subscribed, no launch seen";
    if (!saw_kernel && seen.has("python") && seen.has("nccl_ran"))
      result = {kLimited, result.found, unseen, "check that this CUPTI is as new as the driver needs"};
  }
  if (seen.has("cupti_path")) result.found += "; CUPTI is " + seen.fact("cupti_path");
  if (!seen.has("cupti_path") && result.status == kUntested) result.found += "; no CUPTI was loaded";
  return result;
}

void print(std::string_view part, const Result& result) {
  const auto line = [](std::string_view name, std::string_view status, const std::string& text) {
    std::cout << printable(fmt::format("{:<17}{:<10}{}", name, status, text)) << '\n';
  };
  line(part, result.status, result.found);
  if (!result.unseen.empty()) line("", "", "not seen: " + result.unseen);
  if (!result.help.empty()) line("", "", "help: " + result.help);
}

// Each needs several ranks, so these are checks of the selftest.
void print_other_libraries(const JobOptions& options) {
  constexpr std::array<std::pair<const char*, std::string_view>, 3> kLibraries{
      {{"mpi", "MPI"}, {"paddle", "Paddle"}, {"oneccl", "oneCCL"}}};
  selftest::isolate_environment();
  const selftest::Workspace workspace({});
  selftest::JobRunner jobs(options.command, workspace);
  const selftest::Libraries installed = selftest::find_libraries(jobs);
  for (const auto& [library, name] : kLibraries) {
    if (!installed.contains(library)) continue;
    jobs.begin_check(library, options.timeout.value_or(kDoctorTimeout));
    const auto [status, detail] = selftest::check_library(jobs, library);
    const bool has_passed = status == selftest::Status::passed;
    print(name, {has_passed                           ? kWorks
                 : status == selftest::Status::failed ? kFails
                                                      : kUntested,
                 installed.at(library) + ": " + detail.substr(0, detail.find('\n')), "",
                 has_passed ? "" : fmt::format("`whyhang selftest --only {} -- PYTHON` tells more", library)});
  }
}

void print_bad_end(const Examination& seen) {
  if (seen.bad_end.empty()) return;
  const bool in_a_step = seen.has("trying") && !seen.has("finished");
  print("probe",
        {kFails, "it " + seen.bad_end + (in_a_step ? ", while testing " + seen.fact("trying") : ""), "",
         seen.facts.empty() ? "after `--`, name a Python 3.9 or later, and no script"
                            : "if this machine is just slow, raise --timeout; else try that part without whyhang"});
}

}  // namespace

int doctor(const JobOptions& options) {
  const Examination seen = examine(options);
  const Result storage = judge_storage(seen, options.directory);
  print("library", judge_library(seen));
  print("trace storage", storage);
  print("PyTorch", judge_pytorch(seen));
  print("driver", judge_driver(seen));
  print("NCCL", judge_nccl(seen));
  print(trace::kStreamProgressFeature,
        judge_feature(seen, trace::kStreamProgressFeature, "whether a GPU reached or finished a collective",
                      "leave WHYHANG_PROGRESS unset, and check the GPU with nvidia-smi; mismatches are found anyway"));
  print(trace::kKernelsFeature, judge_kernels(seen));
  if (seen.trace) {
    for (const auto& [ref, notice] : seen.trace->all<trace::NoticeEntry>())
      print("notice", {kLimited, std::string(seen.trace->text(notice.text))});
  }
  print_bad_end(seen);
  try {
    if (seen.has("python") && storage.status == kWorks && seen.has("finished")) print_other_libraries(options);
  } catch (const selftest::Interruption& interruption) {
    print("probe", {kFails, fmt::format("it was cut short by a signal ({})", strsignal(interruption.signal))});
  }

  // A trace alone is enough only where the probe had nothing to communicate with.
  const bool had_backend = (seen.has("python") && !seen.has("no_pytorch")) || seen.has("nccl_ran");
  const bool works = storage.status == kWorks && (!had_backend || !seen.trace->records().empty());
  std::cout << (works ? "\nRecording works here.\n" : "\nRecording does not work here.\n");
  return works ? kNothingFound : kFound;
}

}  // namespace whyhang::cli
