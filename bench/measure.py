"""Where the build is, what one run of a command cost, and how much a series of measurements varies."""

from __future__ import annotations

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(os.environ.get("WHYHANG_BUILD", Path(__file__).resolve().parents[1] / "build"))
SHIM = BUILD / "lib" / "libwhyhang.so"
EMULATE = BUILD / "emulator" / "emulate"


@dataclass
class Spread:
    low: float
    median: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> Spread:
        return cls(*statistics.quantiles(values, n=4))

    @classmethod
    def of_median(cls, values: Iterable[float]) -> Spread:
        """Its 95% confidence interval: the number of values below the true median is binomial."""
        ordered = sorted(values)
        outside = max(0, int(len(ordered) / 2 - 0.98 * len(ordered) ** 0.5))
        return cls(ordered[outside], statistics.median(ordered), ordered[-1 - outside])

    def __format__(self, specification: str) -> str:
        return f"{self.median:{specification}} ({self.low:{specification}} to {self.high:{specification}})"


@dataclass
class Cost:
    wall_s: float
    cpu_s: float
    peak_mib: float
    output: str

    def __str__(self) -> str:
        return f"{self.wall_s:7.2f} s {self.cpu_s:7.2f} CPU s {self.peak_mib:7.0f} MiB"


def measure(*command: str | Path) -> Cost:
    with tempfile.TemporaryFile("w+") as output:
        started = time.monotonic()
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        _, _, usage = os.wait4(process.pid, 0)
        wall_s = time.monotonic() - started
        process.returncode = 0
        output.seek(0)
        return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output.read())


def median_cost(repeats: int, *command: str | Path) -> Cost:
    """That of the run with the median wall time."""
    return sorted((measure(*command) for _ in range(repeats)), key=lambda cost: cost.wall_s)[repeats // 2]
