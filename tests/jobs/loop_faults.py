"""loop_faults.py SCENARIO: training loops in which the last rank is out of step, and their legal lookalikes."""

import contextlib
import sys

import torch
import torch.distributed as dist
from ranks import start
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


def batch():
    return torch.randn(4, 8)


def wrap(*layers):
    model = DDP(nn.Sequential(nn.Linear(8, 8), *layers))
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def train(model, optimizer, forward=None):
    optimizer.zero_grad()
    (forward or model)(batch()).square().mean().backward()
    optimizer.step()


def skips_long_ago():
    model, _ = wrap()
    for step in range(60):
        loss = model(batch()).sum()
        if not (odd and step == 3):
            loss.backward()


def skips_beside_buffers():
    model, _ = wrap(nn.BatchNorm1d(8))
    for step in range(6):
        loss = model(batch()).sum()
        if not (odd and step == 3):
            loss.backward()


def skips_the_last():
    model, _ = wrap()
    for step in range(4):
        loss = model(batch()).sum() + model(batch()).sum()
        if not (odd and step == 3):
            loss.backward()


def swallows_an_exception():
    model, _ = wrap()
    for step in range(5):
        try:
            loss = model(batch()).sum()
            loss = loss * {False: 1}[odd and step == 2]
            loss.backward()
        except KeyError:
            continue


def reduces_too_often():
    model, _ = wrap()
    for step in range(6):
        with contextlib.nullcontext() if step % 2 or (odd and step == 2) else model.no_sync():
            model(batch()).sum().backward()


def stops_early():
    model, optimizer = wrap(nn.BatchNorm1d(8))
    for step in range(5):
        if odd and step == 3:
            break
        train(model, optimizer)


def has_a_batch_more():
    model, optimizer = wrap()
    for _ in range(3 + odd):
        train(model, optimizer)


def stops_early_deep_in_a_trainer():
    model, optimizer = wrap()

    def run_epoch():
        for _ in range(4 - odd):
            train(model, optimizer)

    def fit():
        run_epoch()

    fit()


def stops_early_beside_a_logged_loss():
    model, _ = wrap()
    for _ in range(4 - odd):
        loss = model(batch()).sum()
        dist.all_reduce(loss.detach().clone())
        loss.backward()


def stops_early_and_evaluates_with_gradients():
    model, optimizer = wrap()
    for _ in range(4 - odd):
        train(model, optimizer)
    for _ in range(3):
        model(batch())


def stops_early_and_waits_for_the_saver():
    model, optimizer = wrap()
    for _ in range(4 - odd):
        train(model, optimizer)
    if rank != 0:
        dist.barrier()


def runs_short_before_a_guarded_call():
    model, optimizer = wrap()
    for epoch in range(3):
        for _ in range(3 - (odd and epoch == 1)):
            train(model, optimizer)
        if world > 1:
            dist.barrier()


def runs_short_in_a_while_loop_with_a_handler():
    model, optimizer = wrap()
    for _ in range(2):
        batches = iter(range(3 - odd))
        while True:
            try:
                next(batches)
            except StopIteration:
                break
            train(model, optimizer)
        assert optimizer is not None
        dist.barrier()


def runs_short_or_saves_alone():
    model, optimizer = wrap()
    for _ in range(2):
        for _ in range(3 - odd):
            train(model, optimizer)
        if world > 1:
            dist.barrier()


def reduces_once_out_of_rhythm():
    model, _ = wrap()
    for step in range(12):
        with contextlib.nullcontext() if step % 4 == 3 or (odd and step == 5) else model.no_sync():
            model(batch()).sum().backward()


def perturbs_under_no_sync():
    model, optimizer = wrap()
    for _ in range(4):
        with model.no_sync():
            model(batch()).sum().backward()
        model.load_state_dict(model.state_dict())
        train(model, optimizer)


def logs_alone():
    model, optimizer = wrap()
    for step in range(5):
        train(model, optimizer)
        if rank == world - 1 and step == 2:
            dist.all_reduce(torch.ones(1))


def saves_alone_after_an_epoch():
    model, optimizer = wrap()
    for _ in range(2):
        for _ in range(3):
            train(model, optimizer)
        if rank == world - 1:
            dist.barrier()


def evaluates_alone():
    model, optimizer = wrap(nn.BatchNorm1d(8))
    train(model, optimizer)
    if odd:
        with torch.no_grad():
            model(batch())


def bypasses_alone():
    model, optimizer = wrap()
    for step in range(4):
        train(model, optimizer, model.module if odd and step == 1 else model)


def has_a_layer_more():
    wrap(*[nn.Linear(8, 8)] * odd)


def has_layers_in_another_order():
    DDP(nn.ModuleDict({name: nn.Linear(8, 8) for name in ("ba" if odd else "ab")}))


def steps_under_no_sync():
    model, optimizer = wrap()
    for _ in range(3):
        with model.no_sync():
            train(model, optimizer)


def steps_under_no_sync_with_a_fused_optimizer():
    model, _ = wrap()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in range(3):
        with model.no_sync():
            train(model, optimizer)


def steps_another_models_fused_optimizer_under_no_sync():
    model, optimizer = wrap()
    other = torch.optim.AdamW(nn.Linear(2, 2).parameters(), fused=True)
    for _ in range(3):
        with model.no_sync():
            model(torch.ones(4, 8)).sum().backward()
        other.step()
        train(model, optimizer)


class AllToAll(torch.autograd.Function):
    @staticmethod
    def forward(_, tokens):
        routed = torch.empty_like(tokens)
        dist.all_to_all_single(routed, tokens)
        return routed

    @staticmethod
    def backward(_, gradient):
        return AllToAll.forward(None, gradient.contiguous())


def cuts_the_graph_of_an_expert():
    embedding, expert, bias = nn.Linear(8, 8), nn.Linear(8, 8), nn.Parameter(torch.zeros(8))
    for step in range(5):
        tokens = AllToAll.apply(embedding(torch.randn(world, 8)))
        if odd and step == 2:
            tokens = torch.zeros_like(tokens)
        (AllToAll.apply(expert(tokens)) + bias).sum().backward()


def skips_one_of_equal_sharded_layers():
    from torch.distributed.fsdp import fully_shard  # from PyTorch 2.6 on

    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
            self.scale = nn.Parameter(torch.ones(8))

        def forward(self, x, skips):
            return self.second(x if skips else self.first(x)) * self.scale

    model = Stack()
    mesh = dist.init_device_mesh(torch.empty(0).device.type, (world,))
    for module in (model.first, model.second, model):
        fully_shard(module, mesh=mesh)
    for step in range(4):
        model(batch(), odd and step == 2).sum().backward()


def averages_by_hand():
    model, optimizer = wrap()
    for _ in range(3):
        train(model, optimizer, model.module)
    for parameter in model.parameters():
        dist.all_reduce(parameter.data)


def trains_against_a_critic():
    (generator, for_generator), (critic, for_critic) = wrap(), wrap()
    for _ in range(3):
        train(critic, for_critic)
        train(generator, for_generator, lambda noise: critic.module(generator(noise)))


def all_skip_different_steps():
    model, _ = wrap()
    for step in range(1 + world):
        loss = model(batch()).sum()
        if step != rank + 1:
            loss.backward()


rank, world = start()
odd = rank == world - 1
globals()[sys.argv[1]]()
dist.barrier()
dist.destroy_process_group()
