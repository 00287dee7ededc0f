"""How long after a fault has formed `whyhang check` has printed its verdict, ended the job and exited.

Each of two ranks prints the time just before the call that it will never leave, so the later one starts the clock.
NCCL runs on the emulator. Usage: scripts/build all && .venv/bin/python bench/time_to_verdict.py
"""

from __future__ import annotations

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time

from measure import BUILD

REPEATS = 3


def hang(backend: str, fault: str) -> None:
    import torch
    import torch.distributed as dist

    rank = int(os.environ["RANK"])
    device = f"cuda:{rank}" if backend == "nccl" else "cpu"
    if backend == "nccl":
        torch.cuda.set_device(device)
    dist.init_process_group(backend)
    groups = [dist.new_group(), dist.new_group()]
    for group in groups:
        dist.barrier(group)
    value = torch.ones(1, device=device)
    os.write(1, f"entering {time.time()}\n".encode())
    if fault == "mismatch" and rank == 0:
        dist.barrier(groups[0])
    dist.all_reduce(value, group=groups[rank if fault == "deadlock" else 0])
    value.item()


def measure(backend: str, fault: str) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
    emulate = [str(BUILD / "emulator" / "emulate")] if backend == "nccl" else []
    job = [*emulate, sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address, __file__]
    with tempfile.TemporaryDirectory() as traces:
        check = [str(BUILD / "bin" / "whyhang"), "check", "--format=json", "--timeout=30", "-o", traces, "--"]
        environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        result = subprocess.run([*check, *job, backend, fault], env=environment, capture_output=True, text=True)
        ended = time.time()
    if not any(finding["proven"] for finding in json.loads(result.stdout)["findings"]):
        sys.exit(f"nothing was proven:\n{result.stderr}")
    return ended - max(map(float, re.findall(r"entering (\S+)", result.stderr)))


if __name__ == "__main__":
    if sys.argv[1:]:
        hang(*sys.argv[1:])
        sys.exit(0)
    for backend in ("gloo", "nccl"):
        for fault in ("mismatch", "deadlock"):
            seconds = [measure(backend, fault) for _ in range(REPEATS)]
            print(f"{backend} {fault}: {min(seconds):.2f} to {max(seconds):.2f} s in {REPEATS} runs", flush=True)
