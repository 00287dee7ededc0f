"""paddle_faults.py SCENARIO: on three ranks. Where one rank is at fault, it is the last."""

import contextlib
import hashlib
import sys
import threading

import paddle
import paddle.distributed as dist
from paddle import nn


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(8, 8)
        self.heads = nn.LayerDict({"main": nn.Linear(8, 2), "aux": nn.Linear(8, 3)})

    def forward(self, tasks=("main", "aux")):
        hidden = self.body(paddle.randn([4, 8]))
        return {task: self.heads[task](hidden) for task in tasks}


def train(steps=5, tasks=lambda step: ("main", "aux"), in_loss=None, syncs=lambda step: True, **options):
    model = paddle.DataParallel(Net(), **options)
    optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
    for step in range(steps):
        with contextlib.nullcontext() if syncs(step) else model.no_sync():
            outputs = model(tasks(step))
            if losses := [outputs[task].mean() for task in (in_loss or tasks)(step)]:
                sum(losses).backward()
        if syncs(step):
            optimizer.step()
            optimizer.clear_grad()
    dist.barrier()
    return model


def main_alone_at_step_2(step):
    return ("main",) if odd and step == 2 else ("main", "aux")


def is_healthy():
    train(tasks=main_alone_at_step_2, find_unused_parameters=True)
    train(tasks=lambda step: ("main",))  # DataParallel looks for unused parameters in its first step
    pair = dist.new_group([0, 2])
    if rank != 1:
        dist.all_reduce(paddle.ones([3]), group=pair)
    dist.all_gather([], paddle.ones([2], "int64"))
    dist.broadcast(paddle.ones([2]), 1)
    model = train(6, syncs=lambda step: step % 2)
    print("digest", hashlib.sha256(b"".join(p.numpy().tobytes() for p in model.parameters())).hexdigest(), flush=True)


def skips_a_head():
    train(tasks=main_alone_at_step_2)


def leaves_an_output_out():
    train(in_loss=main_alone_at_step_2)


def leaves_an_output_out_and_looks_for_it():
    train(in_loss=main_alone_at_step_2, find_unused_parameters=True)


def adds_a_head_later():
    train(tasks=lambda step: ("main", "aux") if odd and step == 2 else ("main",))


def runs_short():
    train(5 - 2 * odd)


def skips_a_backward():
    train(in_loss=lambda step: () if odd and step == 2 else ("main", "aux"))


def accumulates_alone():
    train(syncs=lambda step: not (odd and step == 2))


def reduces_in_a_branch():
    for step in range(4):
        if odd and step == 3:
            dist.all_reduce(paddle.ones([4]))
        dist.barrier()


def sticks():
    dist.barrier()
    if odd:
        threading.Event().wait()
    dist.barrier()


dist.init_parallel_env()
rank = dist.get_rank()
odd = rank == 2
paddle.seed(rank)
globals()[sys.argv[1]]()
