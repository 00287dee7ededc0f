"""What whyhang adds to one NCCL call, against an NCCL that does nothing. There is no driver, so there are no markers.

The loop runs in C++. On a thread that Python does not know there is no call site. On the main thread there are three
frames of the user's under six of a framework's, about as many as under torch.distributed.
Usage: scripts/build all && .venv/bin/python bench/call_overhead.py
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from measure import BUILD, SHIM, Spread

ROUNDS = 41
CALLS = 200_000
FRAMEWORK_FRAMES = 6


@contextlib.contextmanager
def nothing() -> Iterator[None]:
    yield


def under_framework(action: Callable[..., float], *arguments: object) -> float:
    """Wrappers from the standard library stand in for PyTorch's frames."""
    for _ in range(FRAMEWORK_FRAMES):
        action = nothing()(action)
    return action(*arguments)


def measure() -> None:
    loop = ctypes.CDLL(str(BUILD / "bench" / "libcall_loop.so"))
    for function in (
        loop.nanoseconds_per_call,
        loop.nanoseconds_per_call_on_new_thread,
        loop.nanoseconds_per_clock_read_and_store,
    ):
        function.restype = ctypes.c_double
    ways: dict[str, Callable[[], float]] = {
        "no-op alone": lambda: loop.nanoseconds_per_call(CALLS, False),
        "one clock read and one store": lambda: loop.nanoseconds_per_clock_read_and_store(CALLS),
        "recorded, no call site": lambda: loop.nanoseconds_per_call_on_new_thread(CALLS),
        "recorded, Python call site": lambda: under_framework(loop.nanoseconds_per_call, CALLS, True),
    }
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, way in ways.items():
            times[name].append(way())
    print(f"{'':28} ns a call: median (quartiles) of {ROUNDS} rounds, and added to the no-op")
    for name, own in times.items():
        added = statistics.median(own) - statistics.median(times["no-op alone"])
        print(f"{name:28} {Spread.of(own):.1f}  +{added:.0f}")


if __name__ == "__main__":
    if sys.argv[1:] == ["--preloaded"]:
        measure()
        sys.exit(0)
    # The report that a rank starts at its exit may still be writing there.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as traces:
        variables = {"LD_PRELOAD": str(SHIM), "WHYHANG_DIR": traces}
        subprocess.run([sys.executable, __file__, "--preloaded"], env={**os.environ, **variables}, check=True)
        if not list(Path(traces).iterdir()):
            sys.exit("the library recorded nothing")
