"""parallel_faults.py SCENARIO: four ranks under FSDP, tensor and pipeline parallelism. The last one is at fault."""

import contextlib
import os
import sys

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import start
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe, ScheduleInterleaved1F1B
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(2))
        self.idle, self.dropped = None, None

    def forward(self, x):
        x = x + self.down(self.up(x).relu())
        results = [(index, expert(x)) for index, expert in enumerate(self.experts) if index != self.idle]
        return x + sum(result for index, result in results if index != self.dropped)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Block() for _ in range(2))
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x, self.head(x)


def mesh_of(**sizes):
    return init_device_mesh(DEVICE, tuple(sizes.values()), mesh_dim_names=tuple(sizes))


def shard(mesh=None, model=None):
    model = model or Model()
    for module in (*model.layers, model.head, model):
        fully_shard(module, mesh=mesh or mesh_of(dp=4))
    return model


def train(model, steps=4, prepare=None, skips=False, heads=2, length=4, syncs=None):
    """The arguments take effect at step 2."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, foreach=False)
    for step in range(steps):
        if prepare and step == 2:
            prepare()
        with syncs(step) if syncs else contextlib.nullcontext():
            outputs = model(torch.ones(2, length if step == 2 else 4, 8))
            loss = sum(output.sum() for output in outputs[: heads if step == 2 else 2])
            if skips and step == 2:
                continue
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.barrier()


def skips_a_backward():
    train(shard(mesh_of(replicas=2, shards=2)), skips=is_last)


def all_skip_a_backward():
    train(shard(), skips=True)


def skips_a_backward_of_the_older_wrapper():
    model = Model()
    for index, layer in enumerate(model.layers):
        model.layers[index] = FullyShardedDataParallel(layer, device_id=torch.device(DEVICE))
    train(FullyShardedDataParallel(model, device_id=torch.device(DEVICE)), skips=is_last)


def runs_short():
    train(shard(mesh_of(replicas=2, shards=2)), steps=4 - is_last)


def takes_a_step_more():
    train(shard(), steps=3 + is_last)


def accumulates_alone():
    model = shard()
    train(model, prepare=lambda: model.set_requires_gradient_sync(not is_last))


def all_accumulate():
    model = shard()
    train(model, syncs=lambda step: contextlib.nullcontext(model.set_requires_gradient_sync(step % 2 == 1)))


def change_a_layer(model, **attributes):
    train(model, prepare=lambda: vars(getattr(model, "module", model).layers[1]).update(attributes))


def has_an_idle_expert():
    change_a_layer(shard(), idle=1 if is_last else None)


def has_an_idle_expert_when_compiled():
    model = Model()
    model.layers[1].compile(backend="aot_eager")
    change_a_layer(shard(model=model), idle=1 if is_last else None)


def all_have_other_idle_experts():
    change_a_layer(shard(), idle=rank % 2)


def all_have_one_idle_expert():
    change_a_layer(shard(), idle=1)


def drops_an_experts_result():
    change_a_layer(shard(), dropped=0 if is_last else None)


def leaves_out_a_head():
    train(shard(), heads=2 - is_last)


def all_leave_out_a_head():
    train(shard(), heads=1)


def under_python_reducer(compiles=False):
    torch._dynamo.config.optimize_ddp = "python_reducer"
    wrapped = DistributedDataParallel(Model())
    return torch.compile(wrapped, backend="aot_eager") if compiles else wrapped


def has_an_idle_expert_under_python_reducer():
    change_a_layer(under_python_reducer(compiles=True), idle=1 if is_last else None)


def skips_a_backward_under_python_reducer():
    train(under_python_reducer(), skips=is_last)


def has_an_idle_expert_from_the_start_under_python_reducer():
    model = under_python_reducer()
    model.module.layers[1].idle = 1 if is_last else None
    train(model)


def skips_a_compiled_backward_under_python_reducer():
    train(under_python_reducer(compiles=True), skips=is_last)


def all_skip_a_backward_under_python_reducer():
    train(under_python_reducer(), skips=True)


def trains_under_python_reducer():
    change_a_layer(under_python_reducer(compiles=True), idle=1)


def has_a_shorter_sequence():
    mesh, model = mesh_of(dp=2, tp=2), Model()
    for layer in model.layers:
        parallelize_module(layer, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    train(model, length=4 - is_last)


def reduces_along_another_dimension():
    mesh = mesh_of(rows=2, columns=2)
    for step in range(4):
        value = torch.ones(2)
        if is_last and step == 3:
            value = functional.all_reduce(value, "sum", mesh["rows"]) + 1
        dist.all_reduce(functional.all_reduce(value, "sum", mesh["columns"]) + 1)


def saves_alone():
    import torch.distributed.checkpoint as dcp

    if is_last:
        dcp.save({"weights": torch.ones(2)}, checkpoint_id=os.path.join(os.environ["WHYHANG_DIR"], os.pardir, "saved"))
    dist.barrier()


class Stage(nn.Linear):
    calls_left = -1

    def forward(self, x):
        self.calls_left -= 1
        if self.calls_left == 0:
            os.read(os.pipe()[0], 1)
        return super().forward(x)


def run_pipeline(schedule, chunks=1, microbatches=4, stuck_in_call=-1):
    group = mesh_of(pp=2, dp=2).get_group("pp")
    modules = [Stage(8, 8) for _ in range(chunks)]
    stages = [
        PipelineStage(module, 2 * chunk + group.rank(), 2 * chunks, torch.device(DEVICE), group=group)
        for chunk, module in enumerate(modules)
    ]
    for step in range(3):
        count = microbatches if step == 2 else 4
        modules[-1].calls_left = stuck_in_call if step == 2 else -1
        plan = schedule(stages if chunks > 1 else stages[0], count, loss_fn=nn.functional.mse_loss)
        batch = torch.ones(2 * count, 8)
        plan.step(batch) if group.rank() == 0 else plan.step(target=batch)
    dist.barrier()


def pipelines_in_step():
    run_pipeline(Schedule1F1B)
    run_pipeline(ScheduleInterleaved1F1B, chunks=2, microbatches=2)


def runs_fewer_microbatches():
    run_pipeline(ScheduleGPipe, microbatches=4 - is_last)


def is_stuck_in_a_later_stage():
    run_pipeline(ScheduleInterleaved1F1B, chunks=2, stuck_in_call=3 if is_last else -1)  # one is for shapes


rank, world = start()
is_last = rank == world - 1
DEVICE = "cuda" if dist.get_backend() == "nccl" else "cpu"
globals()[sys.argv[1]]()
dist.destroy_process_group()
