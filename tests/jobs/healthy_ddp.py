"""Legal uses of DDP, many of which look like faults. Prints a digest of the trained parameters of each."""

import contextlib
import copy
import gc
import hashlib
import os
import weakref

import torch
import torch.distributed as dist
from ranks import start
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.left, self.right = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, body):
        return body(self, torch.randn(2, 3, 4))


class Opaque:
    def __init__(self, value):
        self.value = value

    @property
    def trap(self):
        raise AssertionError("a property was run")


def both(net, x):
    hidden = net.trunk(x)
    return net.left(hidden), net.right(hidden)


def total(outputs):
    return sum(output.square().mean() for output in outputs)


def train(name, step_of, steps=4, prepare=None, context=lambda model: contextlib.nullcontext(), **options):
    model = DDP(Net(), bucket_cap_mb=0.00005, **options)
    if prepare:
        model = prepare(model) or model
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with context(model):
        for step in range(steps):
            optimizer.zero_grad()
            step_of(model, step)
            optimizer.step()
    values = b"".join(parameter.detach().cpu().numpy().tobytes() for parameter in model.parameters())
    os.write(1, f"digest {name} {rank} {hashlib.sha256(values).hexdigest()}\n".encode())
    return weakref.ref(next(model.parameters()))


def plain(model, step):
    total(model(both)).backward()


def accumulate(model, step):
    with model.no_sync():
        plain(model, step)
    plain(model, step)


def two_forwards(model, step):
    (model(both)[0].sum() + model(both)[1].sum()).backward()


def two_backwards(model, step):
    first, second = model(lambda net, x: (net.left(net.trunk(x)), net.right(x)))
    first.sum().backward()
    second.sum().backward()


def spare_outputs(model, step):
    def body(net, x):
        left, right = both(net, x)
        return {"left": left, "right": right, "mix": (left * right).softmax(-1), "frozen": left.detach()}

    outputs = model(body)
    total([outputs["left"], outputs["right"].div_(2)]).backward()


def opaque_without_search(model, step):
    total(model(lambda net, x: Opaque(both(net, x))).value).backward()


def head_by_rank(model, step):
    model(lambda net, x: [net.left, net.right][(step + rank) % 2](net.trunk(x))).sum().backward()


def head_joins_later(model, step):
    total(model(both)[: 1 if step < 2 else 2]).backward()


def head_on_one_rank(model, step):
    total(model(both)[: 1 if rank else 2]).backward()


def checkpointed_twice(model, step):
    def body(net, x):
        return checkpoint(net.left, checkpoint(net.left, net.trunk(x), use_reentrant=True), use_reentrant=True)

    model(body).sum().backward()


def checkpointed(model, step):
    total(model(lambda net, x: checkpoint(both, net, x, use_reentrant=False))).backward()


def gradient_penalty(model, step):
    x = torch.randn(3, 4, requires_grad=True)
    loss = total(model(lambda net, _: both(net, x)))
    (slope,) = torch.autograd.grad(loss, x, create_graph=True)
    (loss + slope.square().sum()).backward()


def dropped_branch_is_freed(model, step):
    saved = []

    def body(net, x):
        left, right = both(net, x)
        factor = torch.ones_like(left)
        saved.append(weakref.ref(factor))
        return left + right, left * factor

    loss = model(body)[0].sum()
    assert dist.get_backend() == "nccl" or saved[0]() is None, "activations were kept alive"
    loss.backward()


rank, _ = start()
parameter = train("plain", plain)
gc.collect()
assert parameter() is None, "the model was kept alive"
for step_of in (accumulate, two_forwards, two_backwards, spare_outputs, opaque_without_search, checkpointed):
    train(step_of.__name__, step_of)
for step_of in (gradient_penalty, dropped_branch_is_freed):
    train(step_of.__name__, step_of)
for step_of in (accumulate, head_by_rank, head_joins_later, head_on_one_rank):
    train(f"find_unused_{step_of.__name__}", step_of, find_unused_parameters=True)
train("static_graph", checkpointed_twice, static_graph=True)
train("bucket_view", plain, gradient_as_bucket_view=True)
train("hook", plain, prepare=lambda model: model.register_comm_hook(None, fp16_compress_hook))
train("copy", plain, prepare=copy.deepcopy)
train("join", plain, steps=2 + 2 * rank, context=lambda model: Join([model]))
dist.barrier()
dist.destroy_process_group()
