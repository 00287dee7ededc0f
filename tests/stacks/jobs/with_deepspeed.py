"""with_deepspeed.py --local_rank=N SCENARIO: DeepSpeed's engine on the CPU, which reduces gradients without DDP."""

import sys

import deepspeed
import torch
import torch.distributed as dist
from digests import print_digest
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.extra, self.head = nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 1)

    def forward(self, batch, skips=False):
        hidden = self.trunk(batch)
        if not skips:
            hidden = self.extra(hidden)
        return self.head(hidden).square().mean()


def build(stage):
    model = Net()
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": 2,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000},
    }
    if stage == 3:
        config["zero_optimization"] |= {"stage3_param_persistence_threshold": 0, "stage3_prefetch_bucket_size": 0}
    return deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)[0]


def train(engine, skips=lambda step: False):
    for step in range(6):
        loss = engine(torch.randn(2, 4), skips(step))
        engine.backward(loss)
        engine.step()


def healthy():
    for stage in range(4):
        engine = build(stage)
        train(engine)
        with deepspeed.zero.GatheredParameters(list(engine.parameters())):
            print_digest(f"stage_{stage}", engine)


def skips_a_layer():
    train(build(2), lambda step: (rank, step) == (1, 3))


def skips_a_backward():
    engine = build(3)
    for step in range(6):
        loss = engine(torch.randn(2, 4))
        if (rank, step) != (1, 3):
            engine.backward(loss)
            engine.step()


def runs_short():
    engine = build(2)
    for batch in torch.randn(6 - 2 * rank, 2, 4):
        engine.backward(engine(batch))
        engine.step()


def skips_a_sharded_layer():
    train(build(3), lambda step: (rank, step) == (1, 3))


def saves_on_one_rank():
    engine = build(2)
    train(engine)
    if rank == 0:
        engine.save_checkpoint("checkpoint")


deepspeed.init_distributed("gloo")
rank = dist.get_rank()
torch.manual_seed(rank)
globals()[sys.argv[-1]]()
dist.barrier()
dist.destroy_process_group()
