"""with_pytorch.py healthy|faulty FEATURE...: PyTorch's own wrappers. If faulty, rank 1 skips a layer once."""

import sys
import time

import torch
import torch.distributed as dist
from digests import print_digest, print_result
from torch import nn
from torch._dynamo.utils import counters
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Linear(8, 16)
        self.extra = nn.Linear(16, 16)
        self.head = nn.Linear(16, 8)

    def forward(self, batch, skips):
        hidden = self.trunk(batch).relu()
        if not skips:
            hidden = self.extra(hidden)
        return self.head(hidden)


def sharded():
    model, mesh = Net(), dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model.children(), model):
        fully_shard(module, mesh=mesh)
    return model


def compiled_outside():
    return torch.compile(DistributedDataParallel(Net()), backend="aot_eager")


def compiled_inside():
    return DistributedDataParallel(torch.compile(Net(), backend="aot_eager", fullgraph=True))


def own_hook():
    def average(_, bucket):
        work = dist.all_reduce(bucket.buffer().div_(dist.get_world_size()), async_op=True)
        return work.get_future().then(lambda done: done.value()[0])

    model = DistributedDataParallel(Net())
    model.register_comm_hook(None, average)
    return model


def power_sgd():
    """This hook makes further collectives in callbacks, on Gloo's threads."""
    model = DistributedDataParallel(Net())
    model.register_comm_hook(powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook)
    return model


def train(feature, faulty):
    torch.compiler.reset()
    counters.clear()
    torch.manual_seed(0)
    model = globals()[feature]()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(dist.get_rank())
    for step, batch in enumerate(torch.randn(5, 4, 8)):
        optimizer.zero_grad()
        loss = model(batch, faulty and (dist.get_rank(), step) == (1, 3)).square().mean()
        loss.backward()
        optimizer.step()
    # PyTorch aborts if a Gloo worker still holds a hook's callback when the group or Python goes away.
    time.sleep(0.2)
    print_digest(feature, model)
    print_result(
        f"{feature}_graphs",
        {**counters["frames"], **counters["stats"], "breaks": sum(counters["graph_break"].values())},
    )


dist.init_process_group("gloo")
for name in sys.argv[2:]:
    train(name, sys.argv[1] == "faulty")
dist.destroy_process_group()
