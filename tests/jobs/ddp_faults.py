"""ddp_faults.py SCENARIO: the less common ways to leave DDP short of gradients."""

import sys
from collections import namedtuple
from dataclasses import dataclass

import torch
import torch.distributed as dist
from ranks import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint

Pair = namedtuple("Pair", "main aux")


@dataclass
class Heads:
    main: torch.Tensor
    aux: torch.Tensor


class Net(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
        self.trunk, self.main, self.aux = nn.Linear(4, 4), nn.Linear(4, 2), nn.Linear(4, 2)

    def forward(self, step):
        return self.body(self, self.trunk(torch.randn(3, 4)), step)


def train(body, loss_of, steps=4, **options):
    model = DDP(Net(body), **options)
    for step in range(steps):
        loss_of(model(step), step, model.module).backward()


def result_dropped():
    def body(net, hidden, step):
        net.aux(hidden)
        return net.main(hidden)

    train(body, lambda out, step, net: out.sum())


def only_step():
    train(lambda net, hidden, step: net.main(hidden), lambda out, step, net: out.sum(), steps=1)


def output_freed_before_backward():
    def loss_of(out, step, net):
        return out[0].main.sum() if step == 2 and rank == 1 else out[0].main.sum() + out[0].aux.sum()

    train(lambda net, hidden, step: [Pair(net.main(hidden), net.aux(hidden))], loss_of)


def layer_skipped_beside_a_spare_output():
    def body(net, hidden, step):
        logits = net.main(hidden) + (0 if step == 2 else net.aux(hidden))
        return {"logits": logits, "probabilities": logits.softmax(-1)}

    train(body, lambda out, step, net: out["logits"].sum())


def checkpointed_head_left_out():
    train(
        lambda net, hidden, step: (net.main(hidden), checkpoint(net.aux, hidden, use_reentrant=True)),
        lambda out, step, net: out[0].sum(),
    )


def each_rank_skips_another_head():
    train(lambda net, hidden, step: [net.main, net.aux][rank](hidden), lambda out, step, net: out.sum())


def static_graph_output_left_out():
    train(
        lambda net, hidden, step: (net.main(hidden), net.aux(hidden)),
        lambda out, step, net: out[0].sum(),
        static_graph=True,
    )


def static_graph_dataclass():
    train(
        lambda net, hidden, step: Heads(net.main(hidden), net.aux(hidden)),
        lambda out, step, net: out.main.sum() + out.aux.sum(),
        static_graph=True,
    )


def used_outside_forward():
    def loss_of(out, step, net):
        penalty = net.aux.weight.square().sum()
        return out.sum() + penalty

    train(lambda net, hidden, step: net.main(hidden), loss_of, find_unused_parameters=True)


def checkpoint_hides_from_search():
    train(
        lambda net, hidden, step: net.main(hidden) + checkpoint(net.aux, hidden, use_reentrant=True),
        lambda out, step, net: out.sum(),
        find_unused_parameters=True,
    )


def backward_twice():
    model = DDP(Net(lambda net, hidden, step: (net.main(hidden), net.aux(hidden))))
    main, aux = model(0)
    main.sum().backward(retain_graph=True)
    aux.sum().backward()


def backward_raises():
    def fail(_):
        raise MemoryError

    def body(net, hidden, step):
        hidden.register_hook(fail)
        return net.main(hidden) + net.aux(hidden)

    model = DDP(Net(body))
    try:
        model(0).sum().backward()
    except MemoryError:
        model(1)


rank, _ = start()
globals()[sys.argv[1]]()
dist.destroy_process_group()
