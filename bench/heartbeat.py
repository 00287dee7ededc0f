"""The share of a core that whyhang's own threads take in a rank, beside a Python thread that only wakes as often.

The kernel counts each thread's time. Lines are sampled at every beat for the first 30 seconds, and less often later.
Each sample walks through the 30 frames of ten nested modules, to the line that called the model. With snapshots, the
ranks of a host share the work on its file.
Usage: scripts/build && .venv/bin/python bench/heartbeat.py [RANKS]
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from live_jobs import PLAIN
from measure import SHIM

BEAT_S = 0.1
STEP_S = 0.05
PHASE_S = 30
NESTED_MODULES = 10
RANKS_OF_A_HOST = 8


def wake_as_often() -> None:
    while True:
        time.sleep(BEAT_S)


def seconds_on_a_core(tasks: list[Path]) -> float:
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def run_as_rank() -> None:
    import torch

    torch.distributed.init_process_group("gloo")
    torch.distributed.barrier()
    model: torch.nn.Module = torch.nn.Identity()
    model.forward = time.sleep
    for _ in range(NESTED_MODULES):
        model = torch.nn.Sequential(model)
    floor = threading.Thread(target=wake_as_often, daemon=True)
    floor.start()
    tasks = Path("/proc/self/task")
    ours = [task for task in tasks.iterdir() if (task / "comm").read_text().startswith("whyhang")]
    if not ours:
        sys.exit("the library has started no thread; run scripts/build first")
    groups = {"whyhang": ours, "only waking": [tasks / str(floor.native_id)]}
    for phase in (f"the first {PHASE_S} s", "later"):
        before = {name: seconds_on_a_core(group) for name, group in groups.items()}
        started = time.monotonic()
        for _ in range(round(PHASE_S / STEP_S)):
            torch.distributed.all_reduce(torch.empty(16))
            model(STEP_S)
        elapsed = time.monotonic() - started
        figures = []
        for name, group in groups.items():
            shares = [0.0] * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(shares, (seconds_on_a_core(group) - before[name]) / elapsed)
            figures.append(f"{name} {statistics.mean(shares):.3%} (at most {max(shares):.3%})  ")
        if torch.distributed.get_rank() == 0:
            print(f"snapshots {os.environ['WHYHANG_SNAPSHOTS']:6} {phase:16}", *figures, flush=True)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    if sys.argv[1:] == ["--preloaded"]:
        run_as_rank()
        sys.exit(0)
    ranks = sys.argv[1] if sys.argv[1:] else RANKS_OF_A_HOST
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    for snapshots in ("never", "always"):
        with tempfile.TemporaryDirectory() as traces:
            settings = {"WHYHANG_DIR": traces, "WHYHANG_VERDICT": "0", "WHYHANG_SNAPSHOTS": snapshots}
            variables = {**os.environ, **PLAIN, **settings, "LD_PRELOAD": str(SHIM)}
            subprocess.run([*launcher, __file__, "--preloaded"], env=variables, check=True)
