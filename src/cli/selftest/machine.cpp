#include "cli/selftest/machine.h"

#include <fmt/format.h>

#include <algorithm>

#include "analyzer/model/words.h"

namespace whyhang::cli::selftest {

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

}  // namespace whyhang::cli::selftest
