#include "cli/selftest/checks.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/model/words.h"
#include "cli/selftest/selftest.h"

namespace whyhang::cli::selftest {
namespace {

std::string runs_anywhere(const Machine&) { return {}; }

std::string needs_cuda(const Machine& machine) {
  return machine.has_cuda() ? "" : "it needs a GPU: " + machine.why_no_gpu;
}

std::string needs_fsdp2(const Machine& machine) { return machine.why_no_fsdp2; }

std::string needs_kernel_arguments(const Machine& machine) {
  constexpr int kFirstToTellArguments = 12040;
  const bool is_too_old = machine.has_cuda() && machine.driver_cuda < kFirstToTellArguments;
  return is_too_old ? "a kernel's arguments need a driver for CUDA 12.4 or later" : needs_cuda(machine);
}

std::string needs_real_time(const Machine& machine) {
  return machine.is_emulated() ? "times on the emulator say nothing about a GPU" : "";
}

auto trains_alike(const std::string& function, Sign sign) {
  return [=](Session& session) { return check_training(session, function, sign); };
}

auto finds(const Fault& fault) {
  return [=](Session& session) { return check_verdict(session, fault); };
}

auto costs_under(const CostLimit& limit) {
  return [=](Session& session) { return check_cost(session, limit); };
}

Check of_library(const char* name) {
  const auto run = [=](Session& session) {
    const Libraries& libraries = session.machine.libraries;
    if (!libraries.contains(name)) return skipped("this Python does not have it");
    Result result = check_library(session.jobs, name);
    result.detail = libraries.at(name) + ": " + result.detail;
    return result;
  };
  return {name, runs_anywhere, run, true};
}

}  // namespace

Libraries find_libraries(JobRunner& jobs) {
  jobs.begin_check("libraries", kTimeForACheck);
  return jobs.run({.arguments = {"list"}}).facts.front();
}

bool Machine::is_emulated() const { return has_cuda() && devices.front() == "CPU emulator (not a GPU)"; }

JobRequest Machine::request(std::string function, int fewest_ranks, int most_ranks) const {
  const int available = static_cast<int>(devices.size());
  const int ranks = std::clamp(available, fewest_ranks, most_ranks);
  return {std::move(function), ranks, std::min(available, ranks)};
}

std::string Machine::place_of(const JobRequest& job) const {
  const std::string ranks = count_of(job.ranks, "rank");
  if (is_emulated()) return ranks + " on the emulator";
  return has_cuda() ? ranks + " over NCCL on " + count_of(job.devices, "GPU") : ranks + " over Gloo";
}

Machine examine_machine(JobRunner& jobs) {
  const Outcome probe = jobs.run({"machine_probe.describe"});
  const Json& facts = probe.facts.front();
  Machine machine{.python = facts.value("python", ""),
                  .pytorch = facts.value("pytorch", ""),
                  .cuda = facts.value("cuda", ""),
                  .nccl = facts.value("nccl", ""),
                  .driver_cuda = facts.value("driver_cuda", 0),
                  .devices = facts.value("devices", std::vector<std::string>()),
                  .why_no_gpu = facts.value("why_no_gpu", ""),
                  .why_no_fsdp2 = facts.value("why_no_fsdp2", "")};
  if (!probe.failure.empty()) machine.problem = "without whyhang, PyTorch could not list the GPUs" + probe.describe();
  if (machine.is_emulated()) {
    machine.driver = machine.nccl = "emulated";
  } else if (machine.has_cuda()) {
    const std::string release = facts.value("driver_release", "");
    machine.driver = fmt::format("{}for CUDA {}.{}", release.empty() ? "" : release + " ", machine.driver_cuda / 1000,
                                 machine.driver_cuda % 1000 / 10);
  }
  return machine;
}

// Those that hang a GPU come late, in case it does not recover. The costs come last, to use the time that is left.
std::span<const Check> all_checks() {
  static const std::vector<std::string> kHead{"surface_head.weight", "surface_head.bias"};
  // clang-format off
  static const std::vector<Check> kChecks{
      {"identical-ddp", runs_anywhere, trains_alike("ddp", Sign::ddp_steps)},
      {"identical-fsdp2", needs_fsdp2, trains_alike("fsdp2", Sign::fsdp_calls)},
      {"identical-graphs", needs_cuda, trains_alike("graphs", Sign::graph_replays)},
      {"markers-one-queue", needs_cuda, check_markers},
      {"beside-profiler", needs_cuda, check_profiler},
      {"unused-parameter", runs_anywhere,
       finds({.function = "unused_parameter", .code = Code::unused_parameter, .role = Role::origin,
              .parameters = kHead})},
      {"output-not-in-loss", runs_anywhere,
       finds({.function = "output_not_in_loss", .code = Code::output_not_in_loss, .role = Role::origin,
              .parameters = kHead, .outputs = {"output[\"normals\"]"}})},
      {"mismatch", runs_anywhere,
       finds({.function = "mismatch", .code = Code::collective_mismatch, .may_not_hang = true})},
      {"missing-replay", needs_cuda,
       finds({.function = "missing_replay", .code = Code::collective_mismatch, .may_not_hang = true})},
      {"absent-rank", runs_anywhere, finds({.function = "absent_rank", .code = Code::rank_stuck, .is_stall = true})},
      of_library("mpi"), of_library("paddle"), of_library("oneccl"),
      {"stuck-kernel", needs_cuda,
       finds({.function = "stuck_kernel", .code = Code::device_stall, .is_stall = true, .flag = "--kernels",
              .kernel = "spin_kernel"})},
      {"hang-in-graph", needs_cuda, finds({.function = "stuck_in_a_graph", .is_stall = true})},
      {"divergent-barrier", needs_kernel_arguments,
       finds({.function = "divergent_barrier", .code = Code::barrier_divergence, .role = Role::origin,
              .is_stall = true, .flag = "--barriers", .kernel = "part_at_barriers"})},
      {"cost-collective", needs_real_time, costs_under({"collective", "an all_reduce", 2, 100e-6})},
      {"cost-step", needs_real_time, costs_under({"step", "a DDP step", 1.5, 5e-3})},
  };
  // clang-format on
  return kChecks;
}

}  // namespace whyhang::cli::selftest
