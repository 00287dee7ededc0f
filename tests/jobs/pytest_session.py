"""A session for the pytest plugin. Each test's name says how it must end."""

import multiprocessing
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp


def become(rank, folder, scenario, results=None):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    dist.barrier()
    if scenario == "raises" and rank == 1:
        raise ValueError("as expected")
    if scenario == "deadlocks":
        dist.recv(torch.ones(1), 1 - rank)
    dist.barrier()
    dist.destroy_process_group()
    if results is not None:
        results.put(rank)


@pytest.fixture(params=["fork", "spawn", "torchrun"])
def launch(request, tmp_path):
    def launch(scenario):
        if request.param != "torchrun":
            return mp.start_processes(become, (tmp_path, scenario), 2, start_method=request.param)
        flags = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        subprocess.run(
            [sys.executable, "-m", "torch.distributed.run", *flags, __file__, tmp_path, scenario], check=True
        )

    return launch


def test_healthy_passes(launch):
    launch("finishes")


def test_expected_failure_passes(launch):
    with pytest.raises((mp.ProcessRaisedException, subprocess.CalledProcessError)):
        launch("raises")


def test_hang_fails(launch):
    launch("deadlocks")


def test_another_healthy_passes(launch):
    launch("finishes")


def test_hang_behind_a_queue_fails(tmp_path):
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    for rank in range(2):
        context.Process(target=become, args=(rank, tmp_path, "deadlocks", results)).start()
    results.get()


if __name__ == "__main__":
    import os

    become(int(os.environ["RANK"]), *sys.argv[1:])
