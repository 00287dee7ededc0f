#include <fmt/format.h>

#include <algorithm>

#include "analyzer/describe/findings.h"
#include "analyzer/describe/phrases.h"
#include "analyzer/match/launch_order.h"
#include "analyzer/rules/rule.h"

namespace whyhang {
namespace {

// Nobody else is left to make the other members' calls.
Outcome explain_ungrouped_creation(const Root& root) {
  const Participant& waiter = root.callers.front();
  const Creation* creation = waiter.wait == nullptr ? nullptr : waiter.wait->creation;
  const bool is_alone =
      root.job->world_size <= 1 && root.job->processes.size() == 1 && waiter.process->threads.size() == 1;
  if (creation == nullptr || !is_alone || creation->progress == trace::Progress::finished ||
      !creation->function.starts_with("nccl"))
    return Declined{"no lone thread waits to create a communicator of its own devices"};
  Finding finding = make_finding(Code::ungrouped_launch, root, {.culprits = root.callers});
  finding.summary = fmt::format("the only thread that uses NCCL waits in {} for {} more", creation->function,
                                count_of(creation->size - 1, "member"));
  finding.details.emplace_back("the call returns only once all have made it, and no other process is recorded");
  finding.help =
      "create them all between ncclGroupStart and ncclGroupEnd or with ncclCommInitAll, or start the other processes";
  return finding;
}

}  // namespace

Outcome ungrouped_launch(const Root& root) {
  if (root.kind == RootKind::no_progress) return explain_ungrouped_creation(root);
  const std::optional<OwnDevices> devices = find_own_devices(root);
  if (!devices || !devices->is_ungrouped)
    return Declined{"no thread has blocked before its call for another of its devices"};
  const Participant& waiter = *devices->waiter;
  const Thread& thread = *std::ranges::find(waiter.process->threads, waiter.call->thread, &Thread::slot);
  Finding finding = make_finding(Code::ungrouped_launch, root, {.culprits = {waiter}});
  finding.summary = fmt::format("one thread blocked on {} for {} before it made the call for {}", name_call(waiter),
                                name_devices(devices->called), name_devices(devices->idle));
  finding.details.push_back(
      fmt::format("thread {} ({}) waits {}, and only it can make the missing calls", thread.id, thread.name,
                  thread.wait->kind == trace::WaitKind::device ? "for the GPU to finish that call"
                                                               : "inside NCCL for the other devices"));
  finding.help =
      "put the calls for all devices between ncclGroupStart and ncclGroupEnd, and synchronize only after that";
  return finding;
}

Explanation explanation_of_ungrouped_launch() {
  return {Code::ungrouped_launch,
          "Collectives",
          "One thread calls NCCL for several GPUs outside a group",
          "The thread blocks on the first device's call, which cannot finish until the same thread has made the call "
          "for the others. The same goes for ncclCommInitRank.",
          "cpp",
          "for (int i = 0; i < devices; ++i) {\n"
          "  ncclAllReduce(data[i], data[i], n, ncclFloat, ncclSum, comms[i], streams[i]);\n"
          "  cudaStreamSynchronize(streams[i]);\n"
          "}",
          {"Put the calls for all devices between ncclGroupStart and ncclGroupEnd, and synchronize only after that.",
           "Create the communicators with ncclCommInitAll, or inside a group."}};
}

}  // namespace whyhang
