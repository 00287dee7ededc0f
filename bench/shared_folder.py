"""What a healthy host of eight ranks under `whyhang run` asks of the file server in a minute.

The host reaches the folder through counting_file_system.py, which needs root, libfuse and `pip install mfusepy`. A
ninth rank stands for the rest of the job, and its `whyhang run` is the one that watches. Each build is measured at the
same time as the others, so an earlier one can serve as the peer.
Usage: scripts/build && .venv/bin/python bench/shared_folder.py [OTHER_BUILD...]
"""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from forked_ranks import rendezvous, run_ranks
from measure import BUILD

RANKS = 8
WARM_UP_S = 75
MINUTES = 2


def train(folder: Path, step_s: float) -> None:
    import torch

    layers = torch.nn.Sequential(*(torch.nn.Linear(16, 16) for _ in range(8)))
    model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.002)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    goes_on = torch.ones(1)
    while goes_on.item():
        time.sleep(step_s)
        optimizer.zero_grad()
        model(torch.randn(8, 16)).sum().backward()
        optimizer.step()
        (folder / "training").touch()
        goes_on = torch.tensor([float(not (folder / "stop").exists())])
        torch.distributed.broadcast(goes_on, 0)


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 300
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("the job or the file system did not start; see above")
        time.sleep(0.02)


def start_host(build: Path, folder: Path, traces: Path, ranks: range, job: dict[str, str]) -> subprocess.Popen[bytes]:
    local = folder / f"local-{ranks.start}"
    local.mkdir()
    command = [sys.executable, __file__, "--ranks", str(ranks.start), str(ranks.stop), "--folder", str(folder)]
    run = [str(build / "bin" / "whyhang"), "run", "-o", str(traces), "--", *command, "--step", job["STEP"]]
    return subprocess.Popen(run, env={**os.environ, **job, "TMPDIR": str(local), "WHYHANG_SNAPSHOTS": "always"})


def measure(build: Path, step_s: float) -> tuple[Counter[str], int]:
    """The requests of each kind, and the bytes that were written."""
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as log:
        folder = Path(name)
        served, mount = folder / "served", folder / "mount"
        served.mkdir()
        mount.mkdir()
        server = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("counting_file_system.py"), served, mount], stdout=log
        )
        wait_until(mount.is_mount)
        job = {**rendezvous(RANKS + 1), "STEP": str(step_s)}
        host = start_host(build, folder, mount, range(RANKS), job)
        time.sleep(1)
        host.send_signal(signal.SIGSTOP)  # so that the other takes the lease
        watcher = start_host(build, folder, served, range(RANKS, RANKS + 1), job)
        wait_until((served / ".watcher").exists)
        host.send_signal(signal.SIGCONT)
        wait_until((folder / "training").exists)
        start = time.time() + WARM_UP_S
        time.sleep(WARM_UP_S + 60 * MINUTES)
        (folder / "stop").touch()
        statuses = host.wait(), watcher.wait()
        subprocess.run(["umount", mount], check=True)
        server.wait()
        if statuses != (0, 0):
            sys.exit("the job has failed; see above")
        log.seek(0)
        requests = [line.split() for line in log if 0 <= float(line.split()[0]) - start < 60 * MINUTES]
    return Counter(kind for _, kind, _ in requests), sum(int(written) for _, _, written in requests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", type=Path, nargs="*", help="each with bin/whyhang and lib/libwhyhang.so")
    parser.add_argument("--step", type=float, default=0.3, help="the seconds that a step sleeps")
    parser.add_argument("--ranks", type=int, nargs=2, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ranks:
        run_ranks(range(*options.ranks), lambda _: train(options.folder, options.step))
        return
    builds = [BUILD, *options.builds]
    with ThreadPoolExecutor() as pool:
        for build, (kinds, written) in zip(builds, pool.map(lambda build: measure(build, options.step), builds)):
            requests = sum(kinds.values())
            print(f"{build}: {requests / MINUTES:.0f} requests and {written / MINUTES:.0f} bytes written a minute")
            print("  " + ", ".join(f"{kind} {count / MINUTES:.0f}" for kind, count in kinds.most_common()))


if __name__ == "__main__":
    main()
