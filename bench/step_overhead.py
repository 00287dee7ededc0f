"""What whyhang adds to a DDP step that is nearly all framework overhead: 300 small parameters, 2 ranks, Gloo.

Three jobs stay alive and take turns, in shuffled blocks, so that drift hits all alike: two plain ones, whose ratio is
the noise floor, and one with the library preloaded. Usage: .venv/bin/python bench/step_overhead.py [--rounds N]
"""

from __future__ import annotations

import argparse
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHIM = Path(__file__).resolve().parents[1] / "build" / "lib" / "libwhyhang.so"
RANKS = 2
LAYERS = 150
STEPS_IN_A_BLOCK = 5
WARM_UP_ROUNDS = 5


def serve_as_rank() -> None:
    """Runs a block of steps for each line of input, and answers with its median step in seconds."""
    import torch

    torch.distributed.init_process_group("gloo")
    layers = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(LAYERS)))
    model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.04)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    batch = torch.randn(8, 16)
    for _ in sys.stdin:
        steps = []
        for _step in range(STEPS_IN_A_BLOCK):
            started = time.perf_counter()
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
            steps.append(time.perf_counter() - started)
        print(statistics.median(steps), flush=True)


class Job:
    def __init__(self, **variables: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
        quiet = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "TORCH_FR_BUFFER_SIZE": "0"}
        environment = {**os.environ, **rendezvous, **quiet, **variables, "WORLD_SIZE": str(RANKS)}
        self.ranks = [
            subprocess.Popen(
                [sys.executable, __file__, "--rank"],
                env={**environment, "RANK": str(rank)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
            )
            for rank in range(RANKS)
        ]

    def time_a_block(self) -> float:
        for rank in self.ranks:
            assert rank.stdin is not None
            rank.stdin.write(b"\n")
        return max(float(rank.stdout.readline()) for rank in self.ranks if rank.stdout is not None)

    def end(self) -> None:
        for rank in self.ranks:
            rank.kill()
            rank.wait()


def compare(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as traces:
        jobs = {"plain": Job(), "plain again": Job(), "whyhang": Job(LD_PRELOAD=str(SHIM), WHYHANG_DIR=traces)}
        times: dict[str, list[float]] = {name: [] for name in jobs}
        try:
            for _ in range(WARM_UP_ROUNDS + rounds):
                for name in random.sample(list(jobs), len(jobs)):
                    times[name].append(jobs[name].time_a_block())
        finally:
            for job in jobs.values():
                job.end()
        if len(list(Path(traces).iterdir())) != RANKS:
            sys.exit("the library recorded nothing; run scripts/build first")

    print(f"{'':12} {'step':>9}  ratio to plain: median (quartiles) of {rounds} rounds")
    for name, own in times.items():
        ratios = [mine / plain for mine, plain in zip(own, times["plain"])][WARM_UP_ROUNDS:]
        low, middle, high = statistics.quantiles(ratios, n=4)
        print(f"{name:12} {statistics.median(own) * 1000:6.2f} ms  {middle:.3f} ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank:
        serve_as_rank()
    else:
        compare(options.rounds)
