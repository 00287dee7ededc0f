#include "cli/selftest/job_runner.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <fstream>
#include <sstream>

#include "monitor/launch/process_tree.h"
#include "monitor/launch/recording.h"
#include "report/page.h"
#include "report/report_options.h"
#include "trace/settings.h"

namespace whyhang::cli::selftest {
namespace {

std::string describe_finding(const Json& finding) {
  std::string text =
      fmt::format("\n{}[{}] blames ranks {}: {}", finding.value("severity", ""), finding.value("code", ""),
                  finding.at("culprit_ranks").dump(), finding.value("summary", ""));
  for (const Json& detail : finding.at("details")) text += "\n  " + detail.get<std::string>();
  for (const Json& place : finding.at("locations")) {
    text += fmt::format("\n  {} {} at {}:{}: {}", place.value("role", ""), place.at("ranks").dump(),
                        std::filesystem::path(place.value("file", "")).filename().string(), place.value("line", 0),
                        place.value("label", ""));
  }
  return text;
}

namespace fs = std::filesystem;

Variables preloading(const fs::path& traces) {
  Variables variables = recording_variables({.directory = traces});
  if (const std::string_view others = trace::Setting{kPreloadVariable, ""}.read(); !others.empty())
    variables[kPreloadVariable] += fmt::format(":{}", others);
  variables[trace::kVerdictSetting.variable] = "0";
  return variables;
}

void read_results(const JobRequest& job, Outcome& outcome) {
  for (int rank = 0; rank < job.ranks; ++rank) {
    Json facts = read_json(outcome.folder / fmt::format("rank-{}.json", rank));
    outcome.facts.push_back(facts.is_null() ? Json::object() : std::move(facts));
  }
  outcome.report = read_json(outcome.folder / "report.json");
}

// Each is how a name starts.
// clang-format off
constexpr std::array kDroppedVariables{
    "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_", "TORCHELASTIC_", "SLURM_", "OMPI_", "PMI",
    "PADDLE_",
    "NCCL_", "GLOO_", "TORCH_NCCL_", "TORCH_GLOO_", "TORCH_FR_", "TORCH_DIST", "KINETO_", "PYTORCH_NO_CUDA_MEMORY",
    "CUDA_LAUNCH_BLOCKING", "CUDA_DEVICE_MAX_CONNECTIONS", "CUDA_DISABLE_PTX_JIT", "CUDA_FORCE_PTX_JIT",
    "PYTHONSAFEPATH", "PYTHONINSPECT", "PYTHONWARNINGS", "PYTHONOPTIMIZE"};
// NCCL may not work on this machine without them.
constexpr std::array kKeptVariables{"NCCL_P2P_", "NCCL_SHM_", "NCCL_CUMEM_", "NCCL_NVLS_", "NCCL_MNNVL_", "NCCL_TOPO_FILE"};

constexpr std::array<std::pair<const char*, const char*>, 8> kSetVariables{{
    {"GLOO_SOCKET_IFNAME", "lo"}, {"NCCL_SOCKET_IFNAME", "lo"},
    {"NCCL_NET", "Socket"}, {"NCCL_NET_PLUGIN", "none"}, {"NCCL_IB_DISABLE", "1"},
    {"NCCL_RAS_ENABLE", "0"},  // its port is shared with every job on the machine
    {"NCCL_DEBUG", "WARN"}, {"OMP_NUM_THREADS", "1"}}};
// clang-format on

#define WHYHANG_SETTING_ADDRESS(name, ...) &trace::name,
constexpr std::array kAllSettings{WHYHANG_SETTINGS(WHYHANG_SETTING_ADDRESS)};

bool is_dropped(std::string_view name) {
  const auto starts_it = [&](const char* start) { return name.starts_with(start); };
  const auto is_it = [&](const trace::Setting* setting) {
    return setting != &trace::kNoColourSetting && name == setting->variable;
  };
  return std::ranges::any_of(kAllSettings, is_it) ||
         (std::ranges::any_of(kDroppedVariables, starts_it) && std::ranges::none_of(kKeptVariables, starts_it));
}

std::string without_our_library(std::string preloaded) {
  std::ranges::replace(preloaded, ':', ' ');
  std::istringstream libraries(preloaded);
  std::string others;
  for (std::string library; libraries >> library;) {
    if (!library.ends_with("libwhyhang.so")) others += (others.empty() ? "" : ":") + library;
  }
  return others;
}

}  // namespace

std::vector<Json> Outcome::alarms() const {
  std::vector<Json> found;
  if (report.is_null()) return found;
  for (const Json& finding : report.at("findings")) {
    if (finding.at("severity") != "note") found.push_back(finding);
  }
  return found;
}

std::string Outcome::describe() const {
  std::string text = failure.empty() ? "" : "\n" + failure;
  if (!report.is_null()) {
    text += "\nthe verdict was " + verdict();
    for (const Json& finding : alarms()) text += describe_finding(finding);
    for (const Json& remark : report.at("evidence").at("remarks")) text += "\nnote: " + remark.get<std::string>();
  }
  const auto add_tail = [&](const std::string& log) {
    if (const std::string tail = tail_of(folder / log); !tail.empty()) text += fmt::format("\n{} ends:{}", log, tail);
  };
  if (report.is_null()) add_tail("command.log");  // which otherwise only repeats the report
  add_tail(fmt::format("rank-{}.log", rank_to_quote));
  return text;
}

Json read_json(const std::filesystem::path& path) {
  Json json = Json::parse(std::ifstream(path), nullptr, /*allow_exceptions=*/false);
  return json.is_discarded() ? Json() : json;
}

std::string tail_of(const std::filesystem::path& log) {
  constexpr std::size_t kLines = 16;
  constexpr std::size_t kLongestLine = 300;
  std::deque<std::string> lines;
  std::ifstream file(log);
  for (std::string line; std::getline(file, line);) {
    // PyTorch follows an error with dozens of native frames, and Python a crash with its modules.
    if (line.empty() || line.starts_with("frame #") || line.starts_with("Extension modules:")) continue;
    lines.push_back(well_formed(line.substr(0, kLongestLine)));
    if (lines.size() > kLines) lines.pop_front();
  }
  std::string tail;
  for (const std::string& line : lines) tail += "\n  " + line;
  return tail;
}

void JobRunner::import_pytorch(std::chrono::seconds time_to_import) {
  const Clock::time_point started = Clock::now();
  recorded_ = start_server("recorded", preloading(workspace_.path() / "traces"));
  plain_ = start_server("plain", {});
  await_import(plain_, time_to_import, started);
  if (!plain_.problem.empty()) {
    const std::string tail = tail_of(plain_.log);
    throw UsageError(fmt::format("`{}` {}{}; after `--`, name the Python of your job: 3.9 or later, with PyTorch",
                                 fmt::join(python_, " "), plain_.problem,
                                 tail.empty() ? "" : " (" + tail.substr(tail.rfind("\n  ") + 3) + ")"));
  }
  await_import(recorded_, time_to_import, started);
  children_.spare_all();
}

JobRunner::Server JobRunner::start_server(const std::string& name, Variables variables) {
  variables["TMPDIR"] = workspace_.path();  // PyTorch leaves folders there
  Server server{workspace_.path() / (name + "-server"), workspace_.results() / (name + "-server.log")};
  fs::create_directory(server.folder);
  std::vector<std::string> command = python_;
  command.insert(command.end(), {workspace_.path() / "fork_server.py", server.folder});
  server.process = children_.start(command, variables, server.log, SIGTERM);
  return server;
}

void JobRunner::await_import(Server& server, std::chrono::seconds time_to_import, Clock::time_point started) {
  for (; server.problem.empty() && !fs::exists(server.folder / "ready"); children_.pause()) {
    if (const auto status = children_.status_of(server.process))
      server.problem = "did not import PyTorch, and " + describe_status(*status);
    if (Clock::now() > started + time_to_import)
      server.problem = fmt::format("did not import PyTorch within {} s", time_to_import.count());
  }
}

void JobRunner::begin_check(std::string_view name, double seconds) {
  std::error_code error;
  for (const fs::path& folder : std::exchange(folders_, {})) {
    if (!workspace_.keeps_results()) fs::remove_all(folder, error);
  }
  check_ = name;
  time_for_check_ = seconds;
  deadline_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

std::vector<std::string> JobRunner::command_for(const JobRequest& job, const fs::path& folder) const {
  std::vector<std::string> command;
  if (job.is_recorded) {
    command = {fs::read_symlink("/proc/self/exe"), "check", "--format=json"};
    command.insert(command.end(), {"--report", folder / "report.json", "--output", folder / "traces"});
    command.push_back(fmt::format("--timeout={}", job.stall_timeout));
    if (!job.flag.empty()) command.push_back(job.flag);
    command.emplace_back("--");
  }
  command.insert(command.end(), python_.begin(), python_.end());
  if (!job.arguments.empty()) {
    command.push_back(workspace_.path() / "library_jobs.py");
    command.insert(command.end(), job.arguments.begin(), job.arguments.end());
    command.push_back(folder);
    return command;
  }
  command.insert(command.end(),
                 {workspace_.path() / "job_request.py", folder, (job.is_recorded ? recorded_ : plain_).folder});
  return command;
}

// Returns why there is no answer, or nothing.
std::string JobRunner::await_end(pid_t command, const Server& server) {
  for (; !children_.status_of(command); children_.pause()) {
    if (const auto status = children_.status_of(server.process))
      return "the Python that starts the ranks " + describe_status(*status) + tail_of(server.log);
    if (Clock::now() > deadline_)
      return fmt::format("there was no answer within the check's {:.3g} s", time_for_check_);
  }
  return {};
}

Outcome JobRunner::run(const JobRequest& job) {
  const std::string name = fmt::format("{}-{}", check_, folders_.size() + 1);
  Outcome outcome{.folder = folders_.emplace_back(workspace_.results() / name), .rank_to_quote = job.ranks - 1};
  const Server none{workspace_.path()};
  const Server& server = !job.arguments.empty() ? none : job.is_recorded ? recorded_ : plain_;
  if (seconds_left() <= 0) outcome.failure = "there was no time left to start it";
  if (!server.problem.empty())
    outcome.failure = "with the library preloaded, Python " + server.problem + tail_of(server.log);
  if (!outcome.failure.empty()) {
    read_results(job, outcome);
    return outcome;
  }
  fs::create_directory(outcome.folder);
  const Json description{{"function", job.function},
                         {"ranks", job.ranks},
                         {"devices", job.devices},
                         {"environment", job.environment},
                         {"store", workspace_.path() / (name + ".store")},
                         {"seconds", std::max(1, static_cast<int>(std::ceil(seconds_left())))}};
  write_file(outcome.folder / "job.json", description.dump());
  const pid_t command = children_.start(command_for(job, outcome.folder), {}, outcome.folder / "command.log", SIGKILL);
  outcome.failure = await_end(command, server);
  outcome.ended = Clock::now();
  const auto status = children_.status_of(command);
  const Json ending = read_json(outcome.folder / "ending.json");  // before our own kill shows there
  children_.kill_newcomers();
  std::error_code error;
  fs::remove(server.folder / "request.json", error);
  read_results(job, outcome);

  if (!ending.empty()) {
    outcome.rank_to_quote = ending.at("rank");
    outcome.failure = fmt::format("rank {} {}", outcome.rank_to_quote, describe_status(ending.at("status")));
  } else if (status && (job.is_recorded ? outcome.report.is_null() : *status != 0)) {
    outcome.failure = "the job's command " + describe_status(*status);
  }
  return outcome;
}

void isolate_environment() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry)
    names.emplace_back(std::string_view(*entry).substr(0, std::string_view(*entry).find('=')));
  for (const std::string& name : names) {
    if (is_dropped(name)) unsetenv(name.c_str());
  }
  for (const auto& [name, value] : kSetVariables) setenv(name, value, 1);
  // So that a launch is placed at the job's line.
  setenv(trace::kFrameworkPathsSetting.variable, "/cuda_driver.py", 1);
  if (const char* preloaded = std::getenv(kPreloadVariable))
    setenv(kPreloadVariable, without_our_library(preloaded).c_str(), 1);
}

}  // namespace whyhang::cli::selftest
