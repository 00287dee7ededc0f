// The commands and what they take.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "monitor/launch/recording.h"
#include "report/report_options.h"

namespace CLI {
class App;
}

namespace whyhang::cli {

struct BarrierOptions {
  std::vector<std::filesystem::path> files;
  std::string kernel;
  std::optional<std::string> target;
  std::optional<std::string> grid;
  std::optional<std::string> block;
  std::vector<std::string> arguments;
  std::uint32_t subgroup_size = 0;
  std::optional<std::string> cluster;
  bool reads_machine_code = false;
  bool lists_each_kernel = false;
};

inline constexpr const char* kTargetChoices =
    "nvidia, nvidia-pascal, intel-xe, intel-xe2, amd, cpu, or a name such as sm_90 or pvc";
inline constexpr double kRunTimeout = 60;
inline constexpr double kAttachTimeout = 10;
inline constexpr double kCheckTimeout = 300;
inline constexpr double kDoctorTimeout = 120;
inline constexpr const char* kDoctorProbeCommand = "doctor-probe";  // only `doctor` runs it
inline constexpr const char* kJudgeTestCommand = "judge-test";      // only the pytest plugin runs it
inline constexpr const char* kVerdictCommand = "verdict";           // only the library runs it

struct AnalyzeOptions {
  std::vector<std::filesystem::path> paths;
  bool buckets = false;
  bool verbose = false;
};

struct AttachOptions {
  std::vector<std::uint32_t> processes;
  std::filesystem::path output;  // "-" is stdout
  bool buckets = false;
};

struct RunOptions {
  bool kills_on_hang = false;
  std::string on_finding;
};

struct TestOptions {
  std::filesystem::path live_folder;
  std::filesystem::path own_folder;  // for the traces of jobs that have ended
  double started = 0;                // in seconds since 1970
};

int run(const JobOptions& job, const RunOptions& options, const ReportOptions& report);
int judge_test(const TestOptions& test, const JobOptions& job);
int check(const JobOptions& job, const ReportOptions& report);
int analyze(const AnalyzeOptions& options, const JobOptions& job, const ReportOptions& report);
int attach_to_job(const AttachOptions& options, const JobOptions& job, const ReportOptions& report);
int watch(const JobOptions& options, bool once);
int barriers(const BarrierOptions& options, const ReportOptions& report);
int verdict(const std::filesystem::path& directory, const std::string& pid, const std::string& job, bool has_ended);
// `topic` is a code, a setting, `codes` or `settings`.
int explain(const std::string& topic, bool as_markdown);
int dump(const std::filesystem::path& path, bool wants_json);
int env(const JobOptions& job);
// Prints the script for bash, fish or zsh, made from the parser's own commands and options.
int completions(const CLI::App& app, const std::string& shell);
int doctor(const JobOptions& options);
int doctor_probe(const std::filesystem::path& output);

}  // namespace whyhang::cli
