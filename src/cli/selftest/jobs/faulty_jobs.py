"""Jobs whose last rank has one fault, at step 2. The line that the verdict must name is marked.

The steps before it load every kernel and make every connection, since both would wait behind a stuck device.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from ctypes import c_uint32, c_void_p

import cuda_driver
import torch
import torch.distributed as dist
from rank_context import Rank
from torch import nn
from torch.nn.parallel import DistributedDataParallel

CYCLES_OF_A_HANG = 2**37  # over a minute at 2 GHz
THREADS = 128


def steps(rank: Rank) -> Iterator[bool]:
    """Says whether this rank is to go wrong now. Afterwards it stays where it is, so that nothing else happens."""
    for is_last in (False, False, True):
        if is_last and rank.is_odd:
            rank.tell(fault_time=time.monotonic())
        yield is_last and rank.is_odd
        rank.synchronize()
    time.sleep(600)


class TwoHeads(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Linear(8, 8)
        self.depth_head = nn.Linear(8, 2)
        self.surface_head = nn.Linear(8, 3)

    def forward(self, batch: torch.Tensor, with_normals: bool = True) -> dict[str, torch.Tensor]:
        features = self.trunk(batch)
        outputs = {"depth": self.depth_head(features)}
        if with_normals:
            outputs["normals"] = self.surface_head(features)
        return outputs


def ddp_steps(rank: Rank) -> Iterator[tuple[nn.Module, torch.Tensor, bool]]:
    """Each ends with a barrier in a group of its own, which closes a deadlock whatever NCCL does at a mismatch."""
    rank.join()
    hosts = dist.new_group(backend="gloo")
    model, batch = DistributedDataParallel(TwoHeads().to(rank.device)), torch.ones(4, 8, device=rank.device)
    for goes_wrong in steps(rank):
        yield model, batch, goes_wrong
        rank.synchronize()
        dist.barrier(hosts)


def unused_parameter(rank: Rank) -> None:
    for model, batch, goes_wrong in ddp_steps(rank):
        outputs = model(batch, with_normals=not goes_wrong)
        torch.cat(list(outputs.values()), dim=1).sum().backward()  # blamed


def output_not_in_loss(rank: Rank) -> None:
    for model, batch, goes_wrong in ddp_steps(rank):
        outputs = model(batch)
        loss = outputs["depth"].sum() + (0 if goes_wrong else outputs["normals"].sum())
        loss.backward()  # blamed


def mismatch(rank: Rank) -> None:
    rank.join()
    value = torch.ones(4, device=rank.device)
    dist.broadcast(value, 0)
    for goes_wrong in steps(rank):
        if goes_wrong:
            dist.broadcast(value, 0)  # blamed
        else:
            dist.all_reduce(value)


def absent_rank(rank: Rank) -> None:
    rank.join()
    value = torch.ones(4, device=rank.device)
    for goes_wrong in steps(rank):
        if goes_wrong:
            time.sleep(600)  # blamed
        dist.all_reduce(value)


def stuck_kernel(rank: Rank) -> None:
    rank.join()
    value = torch.ones(4, device=rank.device)
    rank.tell(argument=CYCLES_OF_A_HANG)
    for goes_wrong in steps(rank):
        torch.cuda._sleep(CYCLES_OF_A_HANG if goes_wrong else 1)  # blamed
        dist.all_reduce(value)


def divergent_barrier(rank: Rank) -> None:
    rank.join()
    value, stream = torch.ones(4, device=rank.device), c_void_p(torch.cuda.current_stream().cuda_stream)
    rank.tell(argument=THREADS // 2)
    for goes_wrong in steps(rank):
        count = c_uint32(THREADS // 2 if goes_wrong else THREADS)
        cuda_driver.launch("part_at_barriers", THREADS, stream, count)  # blamed
        dist.all_reduce(value)


def capture_all_reduce(rank: Rank, value: torch.Tensor, cycles_before: int) -> torch.cuda.CUDAGraph:
    torch.cuda._sleep(1)
    with rank.capture() as graph:
        torch.cuda._sleep(cycles_before)
        dist.all_reduce(value)
    return graph


def stuck_in_a_graph(rank: Rank) -> None:
    rank.join()
    value = torch.ones(4, device=rank.device)
    sound, stuck = (capture_all_reduce(rank, value, cycles) for cycles in (1, CYCLES_OF_A_HANG))
    for goes_wrong in steps(rank):
        (stuck if goes_wrong else sound).replay()  # blamed


def missing_replay(rank: Rank) -> None:
    rank.join()
    value, total = torch.ones(4, device=rank.device), torch.ones(1, device=rank.device)
    graph = capture_all_reduce(rank, value, 1)
    for goes_wrong in steps(rank):
        if not goes_wrong:
            graph.replay()
        dist.all_reduce(total)  # blamed
