"""What preloading adds to the start of a process that is no rank. The ways take turns, in shuffled order."""

from __future__ import annotations

import os
import random
import shutil
import sys
import tempfile
import time

from live_jobs import show
from measure import SHIM

ROUNDS = 1000


def milliseconds_to_run(command: list[str], environment: dict[str, str]) -> float:
    started = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(command[0], command, environment), 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return (time.perf_counter() - started) * 1000


def compare(command: list[str]) -> None:
    with tempfile.TemporaryDirectory() as traces:
        plain = dict(os.environ)
        preloaded = {**plain, "LD_PRELOAD": str(SHIM), "WHYHANG_DIR": traces}
        ways = {"plain": plain, "plain again": plain, "whyhang": preloaded}
        times: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(ROUNDS):
            for name in random.sample(list(ways), len(ways)):
                times[name].append(milliseconds_to_run(command, ways[name]))
    show(times, f"milliseconds for {os.path.basename(command[0])}")


if __name__ == "__main__":
    if not SHIM.exists():
        sys.exit("run scripts/build first")
    compare([shutil.which("true") or "/bin/true"])
    compare([sys.executable, "-S", "-c", "pass"])
