"""ddp_faults.py SCENARIO: the less common ways to leave DDP short of gradients."""

import sys
import threading
import time
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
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


def checkpointed_twice_in_a_later_step():
    def body(net, hidden, step):
        aux = sum(checkpoint(net.aux, hidden, use_reentrant=True) for _ in range(2 if step == 2 else 1))
        return aux + net.main(hidden)

    train(body, lambda out, step, net: out.sum())


def used_outside_a_later_forward():
    def loss_of(out, step, net):
        penalty = net.aux.weight.square().sum() if step == 2 else 0
        return out.sum() + penalty

    def body(net, hidden, step):
        return net.main(hidden) + (0 if step == 2 else net.aux(hidden))

    train(body, loss_of, find_unused_parameters=True)


def only_output_left_out_in_a_later_step():
    def body(net, hidden, step):
        net.kept = net.main(hidden)
        return net.aux(hidden)

    train(body, lambda out, step, net: net.kept.sum() + (0 if step == 3 else out.sum()), steps=5)


def layer_skipped_after_changes_of_order():
    def body(net, hidden, step):
        heads = [net.main] if step == 4 else [net.main, net.aux][:: -1 if step % 2 else 1]
        return sum(head(hidden) for head in heads)

    train(body, lambda out, step, net: out.sum(), steps=6)


def result_dropped_beside_a_nested_wrapper():
    inner = DDP(nn.Linear(4, 4))

    def body(net, hidden, step):
        main = net.main(inner(hidden))
        aux = net.aux(hidden)
        return main + (0 if step == 3 else aux)

    train(body, lambda out, step, net: out.sum(), steps=5)


def backwards_that_queue_for_the_reducer():
    """Two threads come to one parameter while a third holds the Reducer's lock, in a communication hook."""
    everyone = threading.Barrier(3, timeout=20)

    def gated(tensor, meetings):
        def wait(_):
            for _ in range(meetings):
                everyone.wait()

        tensor.register_hook(wait)
        return tensor

    def body(net, hidden, step):
        if step < 2:
            return [(net.main(hidden) + net.aux(hidden)).sum()]
        # They meet when all have started, when the two have each marked a parameter, and when the lock is held.
        racers = [gated((gated(net.trunk.bias.sum(), 2) * own).sum(), 1) for own in net.main.parameters()]
        return [*racers, gated(net.aux.bias.sum(), 2)]

    def hold(_, bucket):
        if step == 2 and bucket.index() == 0:
            everyone.wait()
            time.sleep(0.5)
        return dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(lambda done: done.value()[0])

    model = DDP(Net(body), bucket_cap_mb=1e-6)
    model.register_comm_hook(None, hold)
    for step in range(3):
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(torch.Tensor.backward, model(step)))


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
