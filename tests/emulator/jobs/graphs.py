"""Captures and replays collectives, and then uses the NCCL calls that PyTorch reaches only on request."""

import os

import pytest
import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)


def a_captured_all_reduce_runs_at_each_replay() -> None:
    values = torch.ones(2, device=device)
    dist.all_reduce(values)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values.add_(1)
        dist.all_reduce(values)
        dist.all_reduce(values, async_op=True).wait()
    assert values.tolist() == [2, 2]
    graph.replay()
    graph.replay()
    assert values.tolist() == [52, 52]


def premultiplied_sums_and_split_groups_work() -> None:
    values = torch.ones(1, device=device)
    dist.all_reduce(values, dist._make_nccl_premul_sum(3.0), group=dist.new_group([0, 1]))
    assert values.item() == 6


def a_wait_spoils_a_capture() -> None:
    values = torch.ones(1, device=device)
    with pytest.raises(RuntimeError, match="spoilt the capture"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        values.item()


a_captured_all_reduce_runs_at_each_replay()
premultiplied_sums_and_split_groups_work()
dist.destroy_process_group()
a_wait_spoils_a_capture()
