"""How long after a fault has formed among 64 real Gloo ranks `whyhang run` has printed its proof.

Each rank first makes enough calls to fill its share of what the watcher reads. The last to enter the fatal call starts
the clock, and the floor is the time that a call of all ranks takes.
Usage: scripts/build && .venv/bin/python bench/wide_proof.py
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time

from forked_ranks import rendezvous, run_ranks
from measure import BUILD

RANKS = 64
CALLS_ALONE = 5000
CALLS_TOGETHER = 10


def hang(rank: int, fault: str) -> None:
    import torch
    import torch.distributed as dist

    alone = [dist.new_group([member]) for member in range(RANKS)][rank]
    other = dist.new_group()
    value = torch.ones(1)
    for _ in range(CALLS_ALONE):
        dist.all_reduce(value, group=alone)
    dist.barrier()
    started = time.time()
    for _ in range(CALLS_TOGETHER):
        dist.all_reduce(value)
    os.write(2, f"entering {time.time()} {(time.time() - started) / CALLS_TOGETHER}\n".encode())
    if fault == "mismatch" and rank == RANKS - 3:
        dist.broadcast(value, 0)
    dist.all_reduce(value, group=other if rank == RANKS - 3 else None)


def measure(fault: str, snapshots: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = [str(BUILD / "bin" / "whyhang"), "run", "--on-hang=kill", "-o", f"{folder}/traces", "--"]
        variables = {**os.environ, **rendezvous(RANKS), "WHYHANG_SNAPSHOTS": snapshots, "TMPDIR": folder}
        command = ["timeout", "900", *run, sys.executable, __file__, fault]
        with subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True) as process:
            lines = [(time.time(), line) for line in process.stderr or ()]
    entries = [tuple(map(float, line.split()[1:])) for _, line in lines if line.startswith("entering ")]
    told = next((when for when, line in lines if "error[" in line and f"rank {RANKS - 3} " in line), None)
    if told is None or any("a stall" in line for _, line in lines):
        sys.exit("nothing was proven:\n" + "".join(line for _, line in lines))
    entered, call_s = max(entries)
    print(f"{fault}, snapshots {snapshots}: {told - entered:.2f} s; a call takes {call_s:.2f} s", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        run_ranks(range(RANKS), lambda rank: hang(rank, sys.argv[1]))
        sys.exit(0)
    for name, mode in (("deadlock", "never"), ("deadlock", "always"), ("mismatch", "never")):
        measure(name, mode)
