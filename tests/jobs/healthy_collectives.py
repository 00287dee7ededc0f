"""Every kind of call, subgroups, FSDP, and waits that look like deadlocks and are not."""

import threading
import time

import torch
import torch.distributed as dist
from ranks import start
from torch import nn
from torch.distributed import fsdp

LONGER_THAN_A_PROOF_TAKES = 1.5


def every_collective():
    def some(count=2):
        return [torch.ones(count) for _ in range(world)]

    dist.all_reduce(torch.ones(2), op=dist.ReduceOp.MIN)
    dist.reduce(torch.ones(2), dst=1)
    dist.broadcast(torch.ones(2, dtype=torch.int64), src=2)
    dist.all_gather(some(), torch.ones(2))
    if torch.__version__ >= "2.6":
        dist.all_gather_into_tensor(torch.ones(2 * world), torch.ones(2))
        dist.reduce_scatter_tensor(torch.ones(2), torch.ones(2 * world))
    dist.gather(torch.ones(2), some() if rank == 0 else None)
    dist.scatter(torch.ones(2), some() if rank == 0 else None)
    sizes = [peer + 1 for peer in range(world)]
    dist.all_to_all_single(torch.ones(sum(sizes)), torch.ones((rank + 1) * world), sizes, [rank + 1] * world)
    dist.all_gather_object([None] * world, "x" * rank)
    dist.all_reduce(torch.ones(2), async_op=True).wait()


def subgroups():
    for members in ([0, 1], [1, 2], [0, 1]):
        group = dist.new_group(members)
        for _ in range(len(members) + members[0] if rank in members else 0):
            dist.all_reduce(torch.ones(1 + members[0]), group=group)


def pipeline():
    if rank > 0:
        dist.recv(torch.ones(rank), rank - 1)
    if rank < world - 1:
        dist.send(torch.ones(rank + 1), rank + 1)


def sharded(wrap):
    model = wrap(nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 2)))
    for _ in range(3):
        model(torch.randn(3, 4)).sum().backward()


def shard_each_layer(model):
    mesh = dist.init_device_mesh(torch.empty(0).device.type, (world,))
    for module in (*model, model):
        fsdp.fully_shard(module, mesh=mesh)
    return model


def any_source():
    if rank == 0:
        dist.recv(torch.ones(1))
        dist.send(torch.ones(1), 1)
    elif rank == 1:
        dist.recv(torch.ones(1), 0)
    else:
        time.sleep(LONGER_THAN_A_PROOF_TAKES)
        dist.send(torch.ones(1), 0)


def background_thread():
    group = dist.new_group()
    for _ in range(2):
        if rank == 0:
            writer = threading.Timer(LONGER_THAN_A_PROOF_TAKES, dist.barrier, [group])
            writer.start()
        else:
            dist.barrier(group)
        dist.barrier()
        if rank == 0:
            writer.join()


rank, world = start()
every_collective()
subgroups()
pipeline()
if torch.__version__ >= "2.11":  # in 2.6 it does not run on the CPU
    sharded(shard_each_layer)
if dist.get_backend() == "nccl":
    sharded(fsdp.FullyShardedDataParallel)
else:
    any_source()
    background_thread()
    dist.monitored_barrier()
dist.barrier()
dist.destroy_process_group()
