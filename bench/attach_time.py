"""How long `whyhang attach` takes to read a hung job of eight ranks, whose Flight Recorder rings are full."""

from __future__ import annotations

import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

WHYHANG = Path(__file__).resolve().parents[1] / "build/bin/whyhang"
RANKS = 8
ROUNDS = 9
WAIT_BETWEEN_READS_S = 0.5


def hang(rank: int, port: int, ready: int) -> None:
    import torch

    torch.distributed.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=RANKS)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(150))))
    for _ in range(2000):
        torch.distributed.all_reduce(torch.ones(1))
    os.write(ready, b".")
    if rank != RANKS - 1:
        model(torch.ones(4)).sum().backward()
    torch.distributed.barrier()


def time_attach(processes: list[int]) -> float:
    started = time.perf_counter()
    result = subprocess.run(
        [WHYHANG, "attach", "--format=json", *map(str, processes)], stdout=subprocess.PIPE, check=False
    )
    seconds = time.perf_counter() - started
    assert json.loads(result.stdout)["findings"][0]["culprit_ranks"] == [RANKS - 1]
    return seconds - WAIT_BETWEEN_READS_S


def main() -> None:
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    is_ready, ready = os.pipe()
    processes = []
    for rank in range(RANKS):
        if (child := os.fork()) == 0:
            hang(rank, port, ready)
            sys.exit(1)
        processes.append(child)
    try:
        for _ in processes:
            os.read(is_ready, 1)
        time.sleep(1)
        times = [time_attach(processes) for _ in range(ROUNDS)]
    finally:
        for child in processes:
            os.kill(child, signal.SIGKILL)
    print(f"both reads and the verdict: {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()
