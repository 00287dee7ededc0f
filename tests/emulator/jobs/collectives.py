"""Checks the values of every collective. Takes `eager` to pass device_id=."""

import os
import sys

import torch
import torch.distributed as dist

rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
ranks = list(range(world))


def tensor(values: object, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


def zeros(count: int) -> torch.Tensor:
    return torch.zeros(count, device=device)


def reductions() -> None:
    for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.int64):
        for reduction, expected in (("SUM", 9), ("PRODUCT", 24), ("MIN", 2), ("MAX", 4), ("AVG", 3)):
            value = tensor([rank + 2], dtype)
            dist.all_reduce(value, getattr(dist.ReduceOp, reduction), async_op=True).wait()
            assert value.item() == expected, (dtype, reduction)

    value = tensor([rank + 2])
    dist.reduce(value, dst=1)
    assert value.item() == (9 if rank == 1 else rank + 2)
    dist.reduce_scatter_tensor(value, tensor(ranks))
    assert value.item() == world * rank


def movements() -> None:
    value = tensor([rank])
    dist.broadcast(value, src=2)
    assert value.item() == 2

    everyone = zeros(world)
    dist.all_gather_into_tensor(everyone, tensor([rank]))
    assert everyone.tolist() == ranks
    dist.all_to_all_single(everyone, tensor([10 * rank + peer for peer in ranks]))
    assert everyone.tolist() == [10 * peer + rank for peer in ranks]

    parts = [zeros(1) for _ in ranks] if rank == 1 else None
    dist.gather(tensor([rank + 5]), parts, dst=1)
    dist.scatter(value, parts and parts[::-1], src=1)
    assert value.item() == world - 1 - rank + 5

    objects = [None] * world
    dist.all_gather_object(objects, "x" * rank)
    assert objects == ["x" * peer for peer in ranks]
    dist.broadcast_object_list(mine := [rank, {"from": rank}], src=1)
    assert mine == [1, {"from": 1}]


def messages() -> None:
    value, after, before = zeros(1), (rank + 1) % world, (rank - 1) % world
    ring = [dist.P2POp(dist.isend, tensor([rank]), after), dist.P2POp(dist.irecv, value, before)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert value.item() == before

    for number in (7, 8):
        if rank == 0:
            dist.send(tensor([number]), dst=2)
        if rank == 2:
            dist.recv(value, src=0)
            assert value.item() == number


def subgroup() -> None:
    ends = dist.new_group([0, 2])
    if rank != 1:
        dist.all_reduce(value := tensor([rank + 1]), group=ends)
        assert value.item() == 4


torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device if "eager" in sys.argv else None)
reductions()
movements()
messages()
subgroup()
dist.barrier()
dist.destroy_process_group()
