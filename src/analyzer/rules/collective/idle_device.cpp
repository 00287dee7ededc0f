#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/match/launch_order.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

std::string describe_threads(const Member& member) {
  std::vector<std::string> threads;
  for (const Thread& thread : member.process->threads) {
    if (!member.is_used_by(thread.slot) || !thread.alive) continue;
    const std::string state = thread.wait    ? "which waits for the others"
                              : thread.stack ? "which is " + describe_activity(*thread.stack)
                                             : "which is in no call";
    threads.push_back(fmt::format("{} ({}), {}", thread.id, thread.name, state));
  }
  if (!threads.empty()) return "its calls came from thread " + list_some(threads);
  return member.users == 0 ? "no thread has ever made a call for it" : "the threads that made its calls have ended";
}

}  // namespace

Outcome idle_device(const Root& root) {
  constexpr std::size_t kMaxDevices = 4;
  const std::optional<OwnDevices> devices = find_own_devices(root);
  if (!devices) return Declined{"no process waits for one of its own devices"};
  Blame blame;
  for (const Member* member : devices->idle) blame.culprits.push_back({member->process, member});
  Finding finding = make_finding(Code::idle_device, root, blame);
  // The culprits' own locations are those of the whole process.
  std::erase_if(finding.locations, [](const Location& location) { return location.role != Role::waiting; });
  finding.summary = fmt::format("{} never joined {}, which the same process called for {}", name_devices(devices->idle),
                                name_call(*devices->waiter), name_devices(devices->called));
  for (const Member* member : std::span(devices->idle).first(std::min(devices->idle.size(), kMaxDevices)))
    finding.details.push_back(fmt::format("{}: {}", name_devices({member}), describe_threads(*member)));
  std::vector<std::string> waiting;
  for (const Thread& thread : devices->waiter->process->threads) {
    if (thread.wait) waiting.push_back(fmt::format("{} ({})", thread.id, thread.name));
  }
  if (!waiting.empty())
    finding.details.push_back(fmt::format("{} for {}: {}",
                                          waiting.size() == 1 ? "this thread waits" : "these threads wait",
                                          devices->idle.size() == 1 ? "it" : "them", list_some(waiting)));
  finding.help =
      "make the call for every device of the communicator; give zeros to a device that has no shard of the batch";
  return finding;
}

Explanation explanation_of_idle_device() {
  return {Code::idle_device,
          "Collectives",
          "One process drives several GPUs and left one out of a collective",
          "A communicator of N devices needs N calls. A batch with fewer shards than devices is the usual cause: "
          "the loop runs over the shards, and the other devices wait for the idle one.",
          "cpp",
          "ncclGroupStart();\n"
          "for (int i = 0; i < shards; ++i)  // 3 shards, 4 devices\n"
          "  ncclAllReduce(data[i], data[i], n, ncclFloat, ncclSum, comms[i], streams[i]);\n"
          "ncclGroupEnd();",
          {"Make the call for every device of the communicator, with zeros where there is no shard."}};
}

}  // namespace whyhang
