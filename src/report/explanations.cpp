#include "report/explanations.h"

#include <stdexcept>

namespace whyhang {

// A switch, so that the compiler points out a code with no text.
Explanation explanation_of(Code code) {
  switch (code) {
    case Code::unused_parameter:
      return {
          code,
          "DDP",
          "Parameters got no gradient, so DDP never reduced their bucket",
          "DDP reduces a bucket only when every parameter in it has a gradient. A rank whose backward misses one never "
          "starts that all_reduce, so its peers wait, or its next forward raises. The finding names the parameters, "
          "and says whether forward never called their module, its result was dropped, or they were frozen or replaced "
          "after wrapping. It is only a note where find_unused_parameters or static_graph makes it legal.",
          "python",
          "def forward(self, x, has_labels):\n"
          "    x = self.body(x)\n"
          "    if has_labels:  # False on one rank\n"
          "        x = x + self.head(x)\n"
          "    return x",
          {"Run the module on every rank in every step, and multiply its result by zero where it does not count.",
           "Pass find_unused_parameters=True to DDP, which costs a walk of the graph in each step.",
           "If the parameters should never train, call requires_grad_(False) on them before wrapping the model."},
          "unused_parameter"};
    case Code::output_not_in_loss:
      return {code,
              "DDP",
              "Forward returned an output that the loss did not use",
              "Backward never reaches the parameters that hang off that output alone, so their bucket is not reduced. "
              "The finding names the output by its path in what forward returned, and those parameters. It is a "
              "warning where the job runs on and they never train.",
              "python",
              "out = model(x)\n"
              "loss = depth_loss(out[\"depth\"])\n"
              "if batch.has_normals:  # False on one rank\n"
              "    loss = loss + normal_loss(out[\"normals\"])\n"
              "loss.backward()",
              {"Use the output in the loss on every rank. A zero weight will do: loss + 0 * out[\"normals\"].sum().",
               "Pass find_unused_parameters=True, if it is off and the finding suggests it.",
               "If the output is not meant to train, return it with .detach(), and freeze the parameters that only it "
               "uses before wrapping the model."},
              "output_not_in_loss"};
    case Code::output_not_found:
      return {code,
              "DDP",
              "DDP cannot see the tensors in what forward returned",
              "With find_unused_parameters or static_graph, DDP searches the result of forward for tensors. It does "
              "not look into objects of your own classes, so it takes the parameters behind them for unused, and fails "
              "when their gradients come after all.",
              "python",
              "class Result:\n"
              "    def __init__(self, logits):\n"
              "        self.logits = logits\n"
              "\n"
              "\n"
              "def forward(self, x):  # in DDP(model, find_unused_parameters=True)\n"
              "    return Result(self.head(x))",
              {"Return the tensors in a tuple, list or dict. A dataclass also works with find_unused_parameters.",
               "Drop find_unused_parameters=True or static_graph=True if every parameter is always used."}};
    case Code::parameter_ready_twice:
      return {code,
              "DDP",
              "A parameter got two gradients in one step",
              "DDP expects one gradient for each parameter between two forwards, and raises at a second. The finding "
              "says where that came from: a re-entrant checkpoint, a use of the parameter outside forward, a second "
              "backward, or a static graph that changed.",
              "python",
              "def forward(self, x):\n"
              "    x = checkpoint(self.block, x, use_reentrant=True)\n"
              "    return checkpoint(self.block, x, use_reentrant=True)",
              {"Pass use_reentrant=False to checkpoint().", "Use the parameter only inside the wrapped forward.",
               "Add the losses up and call backward once for each forward.",
               "Drop static_graph=True if the graph differs between steps."}};
    case Code::backward_skipped:
      return {code,
              "DDP",
              "A rank ran a forward and skipped its backward",
              "The other ranks reduce that step's gradients without it. From then on its calls pair with those of "
              "another step, so the hang may come much later. The finding names the step and the forward at which the "
              "ranks parted.",
              "python",
              "loss = criterion(model(x), y)\n"
              "if not torch.isfinite(loss):  # True on one rank\n"
              "    continue\n"
              "loss.backward()",
              {"Skip on all ranks or on none: all_reduce the decision first.",
               "Call backward on a zero loss instead of skipping.",
               "Run a forward that needs no backward under torch.no_grad()."},
              "backward_skipped"};
    case Code::no_sync_mismatch:
      return {code,
              "DDP",
              "Ranks disagree on which steps run under no_sync",
              "A rank under no_sync does not reduce, so the ranks outside it wait, or pair with a later step. It is "
              "also reported, as a warning, when the optimizer steps on gradients that were never reduced, which lets "
              "the replicas "
              "drift apart.",
              "python",
              "is_last = tokens_seen >= budget  # differs between ranks\n"
              "with nullcontext() if is_last else model.no_sync():\n"
              "    model(x).sum().backward()",
              {"Decide by the step's number, or all_reduce the decision first.",
               "Run the last forward and backward before optimizer.step() outside no_sync. The forward decides, so it "
               "must be outside too."}};
    case Code::uneven_steps:
      return {code,
              "DDP",
              "Ranks ran different numbers of steps",
              "One rank left the training loop while the others began another step, whose gradients it will never "
              "reduce. Shards of unequal length, a filter in the data pipeline and early stopping on a local metric "
              "all cause this.",
              "python",
              "for x in batches[rank::world_size]:  # 7 batches on 2 ranks\n"
              "    model(x).sum().backward()\n"
              "dist.barrier()",
              {"Give every rank the same number of batches, as DistributedSampler does.",
               "all_reduce a decision to stop early.", "Put the loop inside `with Join([model]):`."}};
    case Code::ddp_bypassed:
      return {code,
              "DDP",
              "Gradients were computed without going through the DDP wrapper",
              "DDP prepares its reduction in the wrapper's forward. A call of the inner module skips that, so nothing "
              "is reduced. If all ranks do it, each trains a model of its own with no error. If only some do, the "
              "others hang.",
              "python",
              "model = DDP(net)\n"
              "loss = model.module.training_step(batch)\n"
              "loss.backward()",
              {"Call the wrapper, model(batch), and let the module's forward call the other method.",
               "Use the inner module only under torch.no_grad()."},
              "ddp_bypassed"};
    case Code::model_mismatch:
      return {code,
              "DDP",
              "Ranks wrapped different models in DDP",
              "DDP needs the same parameters, with the same shapes and in the same order, on every rank. Otherwise it "
              "raises or hangs as it starts, or averages the gradients of unrelated parameters.",
              "python",
              "classes = len(set(local_labels))  # differs between ranks\n"
              "model = DDP(nn.Linear(128, classes))",
              {"Build the model from values that all ranks share, and freeze the same parameters on each.",
               "Register modules in one order. The order of a set of strings differs between processes."}};
    case Code::collective_mismatch:
      return {code,
              "Collectives",
              "Ranks made different calls at the same position in a group",
              "Collectives pair by their order in a group, not by name. At one position the ranks differ in operation, "
              "count, type, reduction or root. That can hang, crash or give wrong numbers, so the earliest difference "
              "is reported even if the call completed. The same holds for a send and its receive, and for each pair of "
              "ranks in an all_to_all, whose sizes must be equal.",
              "python",
              "if rank == 0:\n"
              "    dist.all_reduce(metric)\n"
              "dist.barrier()",
              {"Make the same calls in the same order on every rank: move the call out of the branch.",
               "Give the ranks that take the branch a group of their own.",
               "Pad tensors to one size, and cast them to one type, before the call.",
               "Give each receive the size of its send. Exchange the splits of an all_to_all after their last change.",
               "Under FSDP, run the same modules in the same order on every rank."}};
    case Code::collective_missing:
      return {code,
              "Collectives",
              "Ranks wait in a call that another rank will never make",
              "Every rank of a group must make each of its calls. The missing rank has ended or closed the group, or "
              "it has gone past a branch that only the callers took and waits for them somewhere else. In a backward, "
              "a rank misses the call if its autograd graph does not include it.",
              "python",
              "if rank != 0:\n"
              "    dist.barrier()\n"
              "dist.destroy_process_group()",
              {"Look for a branch, an early exit or a loop length that differs between ranks.",
               "Move the call out of the branch, or give the ranks that take it a group of their own.",
               "Keep the result of a collective in the graph on every rank, even when it is empty."}};
    case Code::collective_order:
      return {code,
              "Collectives",
              "Ranks use several groups in different orders",
              "Each rank waits in one group for a rank that waits in another. If the job got through, it is a warning: "
              "NCCL launches that are ordered differently can deadlock on another run, when the GPU cannot run them at "
              "the same time. If such launches never end, it is a stall.",
              "python",
              "first, second = (a, b) if rank == 0 else (b, a)\n"
              "dist.all_reduce(x, group=first)\n"
              "dist.all_reduce(y, group=second)",
              {"Make the calls in one order on every rank, whatever the rank and its data.",
               "Launch them from one thread, or inside one ncclGroupStart and ncclGroupEnd."},
              "collective_order"};
    case Code::p2p_deadlock:
      return {code,
              "Collectives",
              "Sends and receives wait for each other in a cycle",
              "Each rank is blocked in a send or recv whose other end comes after another blocked call. No rank is "
              "more at fault than the others, so all are listed.",
              "python",
              "dist.recv(inbox, src=(rank - 1) % world_size)\n"
              "dist.send(outbox, dst=(rank + 1) % world_size)",
              {"Post the sends and receives together with batch_isend_irecv.",
               "Let some ranks, such as the even ones, send first and the others receive first.",
               "Check that peers and tags agree."},
              "p2p_deadlock"};
    case Code::init_incomplete:
      return {
          code,
          "Collectives",
          "A process group or communicator never finished forming",
          "Creating a group needs all its members. One never started, has not got to the call, skipped it, or "
          "defined the group differently. torch.distributed names groups by counting calls of new_group, so a rank "
          "that skips one is out of step for all later ones. NCCL also needs every member to register a window, and "
          "to suspend or resume a communicator.",
          "python",
          "if rank in (0, 1):  # rank 2 must call it too\n"
          "    pair = dist.new_group([0, 1])\n"
          "everyone = dist.new_group([0, 1, 2])",
          {"Call new_group on every rank, members or not, in the same order and with the same ranks.",
           "Check that as many processes start as the world size says.",
           "Check MASTER_ADDR, MASTER_PORT, the firewall, and GLOO_SOCKET_IFNAME or NCCL_SOCKET_IFNAME."},
          "init_incomplete"};
    case Code::idle_device:
      return {code,
              "Collectives",
              "One process drives several GPUs and left one out of a collective",
              "A communicator of N devices needs N calls. A batch with fewer shards than devices is the usual cause: "
              "the loop runs over the shards, and the other devices wait for the idle one.",
              "cpp",
              "ncclGroupStart();\n"
              "for (int i = 0; i < shards; ++i)  // 3 shards, 4 devices\n"
              "  ncclAllReduce(data[i], data[i], n, ncclFloat, ncclSum, comms[i], streams[i]);\n"
              "ncclGroupEnd();",
              {"Make the call for every device of the communicator, with zeros where there is no shard."},
              "idle_device"};
    case Code::ungrouped_launch:
      return {
          code,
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
           "Create the communicators with ncclCommInitAll, or inside a group."},
          "ungrouped_launch"};
    case Code::rank_stuck:
      return {
          code,
          "Ranks",
          "A rank is alive and has stopped communicating",
          "Its peers have waited longer than --timeout while it is blocked or spinning outside any collective, "
          "such as in a DataLoader, on a lock or in input or output. This is a stall, not a proof: the rank may "
          "only be slow. The finding shows its line and stack. A rank is also stuck if it destroys or aborts an NCCL "
          "communicator while a CUDA graph that captured it still exists.",
          "python",
          "if rank == 0:\n"
          "    batch = queue.get()  # the thread that fills it has died\n"
          "dist.barrier()",
          {"Check what that line waits for, and give the wait a timeout.",
           "Call reset() on each CUDA graph before destroy_process_group().",
           "In a DataLoader, num_workers=0 puts the stuck line into the report.",
           "If the rank is only slow, as in a checkpoint or a compilation, raise --timeout."}};
    case Code::rank_stopped:
      return {code,
              "Ranks",
              "A rank is stopped by a signal, a debugger or a frozen cgroup",
              "The process exists and none of its threads runs, so its peers wait. The job goes on once it is resumed, "
              "unless a timeout of the job's own has run out.",
              "sh",
              "kill -STOP \"$pid_of_rank_1\"",
              {"Resume it with `kill -CONT PID`, or detach the debugger.",
               "If nobody meant it, find what stops processes on that host."}};
    case Code::rank_died:
      return {code,
              "Ranks",
              "A rank was killed, crashed or vanished with its host",
              "It ended with no exit of its own: by a signal such as SIGSEGV, by the out-of-memory killer, or with its "
              "machine. The peers' connection errors and the launcher's SIGTERM are consequences, and are not blamed.",
              "python",
              "if rank == 1:\n"
              "    os.kill(os.getpid(), signal.SIGKILL)  # as the out-of-memory killer does\n"
              "dist.barrier()",
              {"Look in dmesg on that host for the out-of-memory killer or a crash.",
               "Run with PYTHONFAULTHANDLER=1 to get the traceback of a crash.",
               "For a host that vanished, read the scheduler's log for a node failure or a preemption."}};
    case Code::rank_failed:
      return {code,
              "Ranks",
              "A rank raised an exception or exited with an error",
              "This is the first failure, which the peers' errors and timeouts tend to bury. It includes an exception "
              "that the rank caught, if that made it skip calls that its peers made, or make others in a handler.",
              "python",
              "try:\n"
              "    model(x).sum().backward()\n"
              "except torch.OutOfMemoryError:  # on one rank\n"
              "    continue",
              {"Fix the error. It is in the output of the rank that is named.",
               "Let the exception end the job, or all_reduce a flag so that every rank skips the same work.",
               "Make no collective call in an except or finally block: the other ranks never get there."},
              "rank_failed"};
    case Code::straggler:
      return {code,
              "Ranks",
              "One rank is late again and again",
              "The job is not hung, but the other ranks keep waiting for the same one, so all run at its pace. This is "
              "a note. A rank that is late because it waits in another group is not named.",
              "python",
              "if rank == 0:\n"
              "    save_images(batch)  # in every step\n"
              "model(batch).sum().backward()",
              {"Compare its batches and its extra work, such as logging, with the others'.",
               "If those are equal, check the clocks, storage and other tenants of its host."},
              "straggler"};
    case Code::device_stall:
      return {
          code,
          "Ranks",
          "A GPU does not get through its own work",
          "The host has issued the call, but the GPU has not reached it within --timeout, and no recorded call "
          "holds it up. Something on that GPU does not end: a kernel that loops, fills the GPU or waits for another "
          "rank, or a faulty device.",
          "cpp",
          "__global__ void wait_for(volatile int* flag) {\n"
          "  while (*flag == 0) {}  // nothing ever sets it\n"
          "}",
          {"Run again with --kernels to name the kernel, or with --barriers to check its barriers too.",
           "Look for a CUDA error in the rank's output, and for Xid errors in dmesg on its host."}};
    case Code::transport_stall:
      return {
          code,
          "Ranks",
          "Every rank has entered the same call, and it does not end",
          "The calls agree and nobody is missing, or NCCL has reported an error. The usual cause is a link, a "
          "switch, a NIC or a GPU. It can also be NCCL settings that differ between ranks, or a stuck kernel that "
          "leaves no room for NCCL's. No rank is blamed. A host is listed if it reported an error of its own, or if "
          "it is at one end of a stalled link.",
          "python",
          "dist.all_reduce(x)  # correct on every rank, while a link between two hosts is down",
          {"Run with --nccl-profiler to name the link, and with NCCL_DEBUG=WARN. Read dmesg on those hosts.",
           "Compare the ranks' NCCL versions and settings, and run with --kernels to find a stuck kernel.",
           "Run nccl-tests on the same machines, and halve the set until the bad one is left."}};
    case Code::stall_unexplained:
      return {code,
              "Ranks",
              "Ranks have waited past the timeout, and the evidence does not say why",
              "Typically a rank has left no trace, dump or stack. The finding names the rank at the end of the chain "
              "of waits if there is one, and says what was not seen.",
              "sh",
              "whyhang analyze dumps/  # holds the dumps of only some ranks",
              {"Collect the traces, dumps and logs of all ranks, and analyze them together.",
               "Run the job under `whyhang run`, and see with `whyhang doctor` what can be recorded there.",
               "If the job is only slow, raise --timeout."}};
    case Code::barrier_divergence:
      return {code,
              "Kernels",
              "Only some threads of a block reach a barrier",
              "The others go to another barrier, or pass this one a different number of times. That is undefined in "
              "CUDA and SYCL, and whether it hangs depends on the target. A witness gives a launch and a block in "
              "which it happens, found by replaying the kernel on the CPU.",
              "cpp",
              "for (int i = threadIdx.x; i < length; i += blockDim.x) {  // 300 items, 128 threads\n"
              "  tile[threadIdx.x] = row[i];\n"
              "  __syncthreads();\n"
              "}",
              {"Give all threads the same number of rounds, and put the bounds check around the work, not around the "
               "barrier.",
               "Move the barrier out of a branch that depends on the thread or its data."},
              "divergent_barrier"};
    case Code::exit_before_barrier:
      return {code,
              "Kernels",
              "Some threads return before a barrier that the others wait at",
              "On some targets the barrier goes on without threads that have exited, and on others it waits for good. "
              "So a kernel that has always worked can hang once it is ported. The severity follows --target.",
              "cpp",
              "if (item.get_global_id(0) >= n) return;\n"
              "tile[item.get_local_id(0)] = input[item.get_global_id(0)];\n"
              "sycl::group_barrier(item.get_group());",
              {"Replace the return with a flag that guards the work, so that every thread reaches every barrier.",
               "Return early only on a condition that is equal for the whole block."},
              "ctc_early_exit"};
    case Code::kernel_not_analysed:
      return {code,
              "Kernels",
              "A kernel's barriers were not checked",
              "The check needs PTX or SPIR-V that it can read. This kernel has only machine code, or something in it "
              "is beyond the check, and the finding says which. It is no evidence for or against the kernel.",
              "sh",
              "nvcc -gencode arch=compute_90,code=sm_90 -c kernel.cu  # machine code alone\n"
              "whyhang barriers kernel.o",
              {"Build with PTX, such as by -gencode arch=compute_90,code=compute_90 or TORCH_CUDA_ARCH_LIST=9.0+PTX."}};
  }
  throw std::logic_error("a finding's code has no explanation");
}

std::vector<Explanation> explanations() {
#define WHYHANG_CODE_EXPLANATION(name, spelling) explanation_of(Code::name),
  return {WHYHANG_FINDING_CODES(WHYHANG_CODE_EXPLANATION)};
}

}  // namespace whyhang
