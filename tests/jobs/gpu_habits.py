"""gpu_habits.py SCENARIO: what jobs do on a real GPU, and the emulator cannot. The last rank is the odd one."""

import hashlib
import sys
import time

import torch
import torch.distributed as dist
from ranks import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 64, 3), nn.SyncBatchNorm(64), nn.MaxPool2d(2), nn.Flatten(2))
        self.encoder = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)

    def forward(self, images):
        return self.encoder(self.stem(images).transpose(1, 2)).mean(1)


def train(model, shape=(4, 3, 10, 10)):
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(4):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(torch.randn(shape)), torch.arange(4))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    weights = str([parameter.tolist() for parameter in model.parameters()])
    print("digest", hashlib.sha256(weights.encode()).hexdigest(), flush=True)


def trains():
    torch.backends.cudnn.deterministic = True
    train(DDP(Network()))


def trains_compiled():
    train(torch.compile(DDP(nn.Sequential(nn.Linear(8, 300), nn.LayerNorm(300), nn.Linear(300, 4)))), (4, 8))


def block_behind_a_deadlock(block):
    groups, value = [dist.new_group(), dist.new_group(backend="gloo")], torch.ones(4)
    dist.all_reduce(value.add_(1), group=groups[0])
    value.cpu()
    dist.barrier(groups[1])
    if not odd:
        dist.all_reduce(value, group=groups[0])
        block(value)
    dist.barrier(groups[1])


def fills_the_launch_queue():
    block_behind_a_deadlock(lambda value: [value.add_(1) for _ in range(100_000)])


def loads_a_kernel():
    block_behind_a_deadlock(lambda value: value.erfinv_())


def frees_memory():
    block_behind_a_deadlock(lambda _: (torch.empty(1 << 26).shape, torch.cuda.empty_cache()))


def sleeps_while_the_others_fill_the_queue():
    value = torch.ones(4)
    time.sleep(600 * odd)
    for _ in range(100_000):
        dist.all_reduce(value)


def trips_an_assertion():
    for step in range(4):
        value = torch.ones(4)[torch.tensor([9 if odd and step == 2 else 0])]
        dist.all_reduce(value)
        value.item()


rank, world = start()
odd = rank == world - 1
dist.barrier()
globals()[sys.argv[1]]()
dist.barrier()
dist.destroy_process_group()
