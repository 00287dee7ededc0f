"""device_faults.py SCENARIO: faults that only the device's side shows. The last rank is the odd one."""

import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from ranks import start
from torch import nn
from torch.distributed.fsdp import fully_shard

FOREVER = 2**39  # cycles: minutes, so that a test which is cut off leaves no GPU busy for good


def hang_the_device():
    os.environ["WHYHANG_EMULATOR_ENDLESS_KERNEL"] = "spin_kernel"
    torch.cuda._sleep(FOREVER)


def stuck_kernel():
    for step in range(3):
        value = torch.ones(4)
        if odd and step == 2:
            hang_the_device()
        dist.all_reduce(value, async_op=True).wait()
        value.sum().item()


def stuck_kernel_before_any_call():
    value = torch.ones(4)
    if odd:
        hang_the_device()
        torch.cuda.synchronize()
    dist.all_reduce(value)


def dead_link():
    """The emulator's switch kills the link."""
    for _ in range(20):
        dist.all_reduce(torch.ones(4))


def frozen_in_a_transfer():
    """As near to a dead link as a real machine gets: over sockets, a stopped process moves no data."""
    os.environ["WHYHANG_EMULATOR_DEAD_LINK"] = "2"
    value = torch.ones(1 << 22)
    if not odd:
        time.sleep(1.5)
    dist.all_reduce(value)
    if odd:
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGSTOP)


def sharded_layer_skipped():
    layers = nn.ModuleList(nn.Linear(8, width) for width in (3, 6, 9))
    for layer in layers:
        fully_shard(layer)
    for step in range(4):
        batch = torch.ones(3, 8)
        outputs = [layers[0](batch)]
        if not (odd and step == 2):
            outputs.append(layers[1](batch))  # waiting
        outputs.append(layers[2](batch))  # culprit
        sum(output.sum() for output in outputs).backward()


def crossed_on_one_stream():
    groups, value = [dist.new_group(group_desc=name) for name in ("dense", "sparse")], torch.ones(4)
    for step in range(2):
        for group in reversed(groups) if odd and step == 1 else groups:
            dist.all_reduce(value, group=group, async_op=True).wait()
        torch.cuda.synchronize() if step == 0 else time.sleep(600)


def crossed_with_gloo():
    host_group, value = dist.new_group(backend="gloo"), torch.ones(4)
    dist.barrier(host_group)
    if odd:
        dist.barrier(host_group)
    dist.all_reduce(value)
    value.cpu()
    dist.barrier(host_group)


def replay(times):
    value, graph = torch.ones(4), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(value)
        time.sleep(0.2)  # long enough for anything that polls to spoil the capture
    for _ in range(times):
        graph.replay()
    return value


def healthy():
    works = [dist.all_reduce(torch.ones(4), async_op=True) for _ in range(10)]
    assert replay(3).tolist() == [world**3] * 4
    for work in works:
        work.wait()
    ring = [
        dist.P2POp(dist.isend, torch.ones(2), (rank + 1) % world),
        dist.P2POp(dist.irecv, torch.ones(2), (rank - 1) % world),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    other = threading.Thread(target=dist.all_reduce, args=[torch.ones(4)])
    other.start()
    other.join()
    torch.cuda._sleep(1)


def one_replay_short():
    replay(2 if odd else 3)


rank, world = start()
odd = rank == world - 1
dist.barrier()
globals()[sys.argv[1]]()
dist.barrier()
dist.destroy_process_group()
