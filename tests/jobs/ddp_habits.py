"""ddp_habits.py SCENARIO[-searched]: DDP in the forms that training code commonly takes, with and without a fault.

The suffix turns find_unused_parameters on. launch_each.py starts this job.
"""

import contextlib
import os
import sys
from collections import OrderedDict
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
        self.trunk, self.main, self.aux = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, step):
        return self.body(self, self.trunk(torch.randn(3, 4)), step)


@dataclass
class ModelOutput(OrderedDict):
    """As in Hugging Face's transformers."""

    loss: object = None
    logits: object = None
    pooled: object = None
    cache: object = None

    def __post_init__(self):
        self.update((name, value) for name, value in vars(self).items() if value is not None)


class Cache:
    def __init__(self, keys):
        self.keys, self.owner = [keys], self


def wrap(net, **options):
    return DDP(net, find_unused_parameters=bool(searched), **options)


def first_only(out, step, net):
    return out[0].sum()


def summed(out, step, net):
    return out.sum()


def main_only(net, hidden, step):
    return net.main(hidden)


def both(net, hidden, step):
    return net.main(hidden), net.aux(hidden)


def mixed(net, hidden, step):
    return net.main(hidden) + net.aux(hidden)


def train(body, loss_of=summed, steps=4, before_step=lambda net, step: None, **options):
    model = wrap(Net(body), **options)
    for step in range(steps):
        before_step(model.module, step)
        model.zero_grad()
        loss_of(model(step), step, model.module).backward()


def model_output_with_loss():
    def body(net, hidden, step):
        logits = net.main(hidden)
        return ModelOutput(logits.sum(), logits, net.aux(hidden), Cache(hidden))

    train(body, lambda out, step, net: out.loss)


def unused_beside_a_cache():
    train(
        lambda net, hidden, step: ModelOutput(net.main(hidden).sum(), cache=Cache(hidden)),
        lambda out, *_: out.loss,
    )


def frozen_after_wrapping():
    train(mixed, before_step=lambda net, step: net.aux.requires_grad_(step < 2))


def replaced_after_wrapping():
    train(mixed, before_step=lambda net, step: setattr(net, "aux", nn.Linear(4, 4)))


def unused_beside_a_checkpoint():
    train(lambda net, hidden, step: checkpoint(net.main, hidden, use_reentrant=True))


def unused_beside_a_stored_loss():
    def body(net, hidden, step):
        net.balance = net.main(hidden).sum()
        return hidden

    train(body, lambda out, step, net: out.sum() + net.balance)


def checkpoint_beside_a_cache():
    def body(net, hidden, step):
        logits = checkpoint(net.main, hidden, use_reentrant=True)
        return logits, Cache(logits)

    train(body, first_only)


def parameter_returned():
    train(
        lambda net, hidden, step: (net.main(hidden) @ net.aux.weight, net.aux.bias),
        first_only,
    )


def parameter_returned_as_a_clone():
    train(lambda net, hidden, step: (net.main(hidden) @ net.aux.weight, net.aux.bias.clone()), first_only)


def unused_beside_a_modern_checkpoint():
    train(lambda net, hidden, step: checkpoint(net.main, hidden, use_reentrant=False))


def frozen_module_with_a_spare_token():
    net = Net(mixed)
    net.aux.requires_grad_(False)
    net.aux.token = nn.Parameter(torch.zeros(4))
    model = wrap(net)
    for step in range(2):
        model(step).sum().backward()


def missing_gradient_crashes_the_loop():
    model = wrap(Net(both))
    for step in range(3):
        model.zero_grad()
        sum(model(step)[: 1 if step == 2 else 2]).sum().backward()
        for parameter in model.parameters():
            parameter.grad.clamp_(-1, 1)


def tied_weights():
    net = Net(main_only)
    net.aux.weight = net.trunk.weight
    model = wrap(net)
    for step in range(2):
        model(step).sum().backward()


def last_micro_step():
    model = wrap(Net(both))
    for step in range(9):
        with contextlib.nullcontext() if step % 3 == 2 else model.no_sync():
            main, aux = model(step)
            (main if (rank, step) == (1, 5) else main + aux).sum().backward()


def gan(faulty=False):
    generator = wrap(Net(mixed))
    critic = wrap(Net(lambda net, hidden, x: (net.main(hidden + x), net.aux(hidden))))
    for step in range(4):
        fake = generator(step)
        critic.requires_grad_(True)
        real_scores, fake_scores = critic(torch.ones(4)), critic(fake.detach())
        kept = 1 if faulty and (rank, step) == (1, 2) else 2
        sum(real_scores[:kept] + fake_scores[:kept]).sum().backward()
        critic.requires_grad_(False)
        critic(fake)[0].sum().backward()


def gan_critic_drops_a_head():
    gan(faulty=True)


def unused_after_evaluation_with_gradients():
    def body(net, hidden, step):
        if step == "evaluate":
            return {"ranking": net.aux(hidden)}
        return {"logits": net.main(hidden)}

    model = wrap(Net(body))
    model("evaluate")
    for step in range(2):
        model(step)["logits"].sum().backward()


def skipped_behind_a_freed_output():
    def body(net, hidden, step):
        return net.main(hidden), (hidden if step == 2 else net.aux(hidden)).tanh()

    train(body, lambda out, step, net: sum(out[: 1 if step == 2 else 2]).sum())


def two_faults():
    train(lambda net, hidden, step: (hidden, net.main(hidden)), first_only)


def static_graph_grows():
    train(
        lambda net, hidden, step: (mixed if (rank, step) == (1, 2) else main_only)(net, hidden, step), static_graph=True
    )


def static_graph_repeats_a_checkpoint():
    def body(net, hidden, step):
        for _ in range(3 if step == 2 else 2):
            hidden = checkpoint(net.main, hidden, use_reentrant=True)
        return net.aux(hidden)

    train(body, static_graph=True)


def static_graph_drops_a_checkpoint():
    def body(net, hidden, step):
        for _ in range(1 if step == 2 else 2):
            hidden = checkpoint(net.main, hidden, use_reentrant=True)
        return net.aux(hidden)

    train(body, static_graph=True)


def refusal_is_swallowed():
    model = wrap(Net(both))
    for step in range(5):
        with contextlib.suppress(RuntimeError):
            sum(model(step)[: 1 if (rank, step) == (1, 2) else 2]).sum().backward()


def backward_error_is_swallowed():
    def fail(_):
        raise MemoryError

    def body(net, hidden, step):
        if (rank, step) == (1, 2):
            hidden.register_hook(fail)
        return mixed(net, hidden, step)

    model = wrap(Net(body))
    for step in range(5):
        with contextlib.suppress(MemoryError):
            model(step).sum().backward()


def raises_as_under_spawn():
    """torch.multiprocessing turns the exception into an exit."""

    def load(net, step):
        if (rank, step) == (1, 2):
            raise KeyError("label")

    try:
        train(mixed, before_step=load)
    except Exception:
        sys.exit(1)


def own_subgroup():
    groups = [dist.new_group([member]) for member in range(dist.get_world_size())]
    train([mixed, main_only][rank], process_group=groups[rank])


def awkward_outputs():
    class Lazy:
        @property
        def __class__(self):
            raise SystemExit("the job's own code was run")

    class Rows(list):
        def __iter__(self):
            raise SystemExit("the job's own code was run")

    def body(net, hidden, step):
        logits = mixed(net, hidden, step)
        stale, _ = logits.chunk(2, -1)
        logits.mul_(2)  # from here on, asking for stale.grad_fn raises
        return logits, stale, Cache(Lazy()), Cache(Rows([hidden]))

    train(body, first_only)


scenario, _, searched = sys.argv[1].partition("-")
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", os.environ["INIT_METHOD"], rank=rank, world_size=int(os.environ["WORLD_SIZE"]))
globals()[scenario]()
dist.destroy_process_group()
