"""Compares jobs that differ only in what records them.

All stay alive and take turns, in shuffled blocks, so that drift hits them alike. Two are plain, and their difference
is the noise floor. Where time is too noisy to tell, Callgrind counts the instructions of the same blocks instead.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from measure import SHIM, Spread

FLIGHT_RECORDER_ENTRIES = 2000
INHERITED = ("PATH", "HOME", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
PLAIN = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "TORCH_FR_BUFFER_SIZE": "0",
}

# The functions of the C library's allocator and of Python's.
ALLOCATOR = re.compile(
    r"(_int_|_mid_|posix_)?(malloc|calloc|realloc|free|memalign)|unlink_chunk|alloc_perturb|sysmalloc"
    r"|_PyObject_(Malloc|Calloc|Realloc|Free)|allocate_from_new_pool|insert_to_(free|used)pool"
)


@dataclass
class Workload:
    """`prepare` runs in each rank. What it returns runs one block, and gives the seconds that a unit of it took."""

    unit: str
    units_in_a_block: int
    ranks: int
    prepare: Callable[[], Callable[[], float]]
    prefix: Sequence[str | Path] = ()
    warm_up_blocks: int = 5
    other_settings: Mapping[str, dict[str, str]] = field(default_factory=dict)  # of whyhang's, each for one more job


def serve(workload: Workload, channels: list[socket.socket]) -> None:
    """Rank 0 imports PyTorch and forks the others. Each runs a block for every byte that it is sent."""
    import torch._dynamo  # noqa: F401  (every optimizer imports it)

    rank = next((rank for rank in range(1, len(channels)) if os.fork() == 0), 0)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    channel = channels[rank]
    channels.clear()  # so that the end of another rank shows
    run_block = workload.prepare()
    while channel.recv(1):
        channel.sendall(f"{run_block()}\n".encode())
    os._exit(0)


class Job:
    def __init__(self, workload: Workload, tool: Sequence[str], variables: dict[str, str]) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
        self.channels, theirs = zip(*(socket.socketpair() for _ in range(workload.ranks)))
        self.answers = [channel.makefile() for channel in self.channels]
        descriptors = [end.fileno() for end in theirs]
        # Every getenv scans the environment, and the emulator has several in a call.
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        self.process = subprocess.Popen(
            [*workload.prefix, *tool, sys.executable, *sys.argv, "--serve", *map(str, descriptors)],
            env={**inherited, **rendezvous, **PLAIN, **variables, "WORLD_SIZE": str(workload.ranks)},
            pass_fds=descriptors,
        )
        for end in theirs:
            end.close()

    def run_block(self) -> float:
        for channel in self.channels:
            channel.sendall(b"\n")
        return max(float(answers.readline() or sys.exit("a rank has ended; see above")) for answers in self.answers)

    def end(self) -> None:
        for channel in self.channels:
            channel.shutdown(socket.SHUT_WR)
        self.process.wait()


@contextlib.contextmanager
def started_jobs(workload: Workload, tool: Sequence[str] = ()) -> Iterator[dict[str, Job]]:
    with tempfile.TemporaryDirectory() as traces, contextlib.ExitStack() as running:
        recorders: dict[str, dict[str, str]] = {
            "plain": {},
            "plain again": {},
            "whyhang": {"LD_PRELOAD": str(SHIM)},
            "Flight Recorder": {"TORCH_FR_BUFFER_SIZE": str(FLIGHT_RECORDER_ENTRIES)},
        }
        recorders.update({name: {**recorders["whyhang"], **more} for name, more in workload.other_settings.items()})
        jobs = {}
        for name in random.sample(list(recorders), len(recorders)):
            jobs[name] = Job(workload, tool, {"WHYHANG_DIR": traces, **recorders[name]})
            running.callback(jobs[name].end)
        for job in [*jobs.values()] * workload.warm_up_blocks:
            job.run_block()
        if len(list(Path(traces).glob("*.whyhang"))) != workload.ranks * (1 + len(workload.other_settings)):
            sys.exit("the library recorded nothing; run scripts/build first")
        yield {name: jobs[name] for name in recorders}


def show(costs: dict[str, list[float]], measure: str) -> None:
    print(f"{measure}, in {len(costs['plain'])} rounds; each is compared with plain in its round")
    print(f"{'':16} {'median':>12}  adds: median (quartiles)  in percent: median (its 95% interval)")
    for name, own in costs.items():
        added = [mine - plain for mine, plain in zip(own, costs["plain"])]
        percent = [100 * more / plain for more, plain in zip(added, costs["plain"])]
        print(f"{name:16} {statistics.median(own):12.2f}  {Spread.of(added):+.2f}  {Spread.of_median(percent):+.2f}")


def compare_times(workload: Workload, launches: int, rounds: int) -> None:
    """A process keeps its luck with memory layout for life, so the jobs are launched several times."""
    times: dict[str, list[float]] = {}
    for _ in range(launches):
        with started_jobs(workload) as jobs:
            for _round in range(rounds):
                for name in random.sample(list(jobs), len(jobs)):
                    times.setdefault(name, []).append(jobs[name].run_block() * 1e6)
    show({name: times[name] for name in jobs}, f"microseconds for each {workload.unit}")


def tell_callgrind(job: Job, command: str) -> None:
    subprocess.run(["vgdb", f"--pid={job.process.pid}", *command.split()], check=True, capture_output=True)


def count_in_allocators(dump: str) -> int:
    """The cost of a call is on the line after `calls=`, and belongs to the callee."""
    functions = re.sub(r"^calls=.*\n.*\n", "", dump, flags=re.M).split("\nfn=")
    own = (function for function in functions if ALLOCATOR.match(function))
    return sum(int(cost) for function in own for cost in re.findall(r"^\d+ (\d+)$", function, re.M))


def compare_instructions(workload: Workload, launches: int, rounds: int) -> None:
    """Only the main thread counts, since Callgrind stretches the time in which the others poll.

    Python's cache of type attributes is left out. Its collisions depend on addresses, and can cost one process 100,000
    instructions a step more than the next. What the allocators cost depends as much on the layout of the heap, so a
    second table leaves them out too.
    """
    if shutil.which("valgrind") is None:
        sys.exit("valgrind is not on PATH; install it, or leave --instructions out")
    counts: dict[str, list[float]] = {}
    without_allocators: dict[str, list[float]] = {}
    scale = workload.units_in_a_block * 1000
    for _ in range(launches):
        with tempfile.TemporaryDirectory() as folder:
            tool = ["valgrind", "--quiet", "--tool=callgrind", "--instr-atstart=no", "--separate-threads=yes"]
            tool += ["--toggle-collect=_PyType_Lookup*", "--collect-atstart=yes", f"--callgrind-out-file={folder}/%p"]
            tool += ["--compress-strings=no", "--compress-pos=no"]
            with started_jobs(workload, tool) as jobs:
                for name, job in jobs.items():
                    tell_callgrind(job, "instrumentation on")
                    for number in range(1, rounds + 1):
                        job.run_block()
                        tell_callgrind(job, "dump")
                        dump = Path(folder, f"{job.process.pid}.{number}-01").read_text()
                        (total,) = re.findall(r"^totals: (\d+)", dump, re.M)
                        counts.setdefault(name, []).append(int(total) / scale)
                        without_allocators.setdefault(name, []).append((int(total) - count_in_allocators(dump)) / scale)
    show(counts, f"thousands of instructions for each {workload.unit}, in the main thread of rank 0")
    show(without_allocators, "the same, without the allocators")


def main(workload: Workload, on_a_gpu: Workload, description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--instructions", action="store_true", help="count them with Callgrind, in place of time")
    parser.add_argument("--gpu", action="store_true", help="run one rank over NVIDIA's NCCL")
    parser.add_argument("--launches", type=int, help="default: 10 when timing, 3 when counting")
    parser.add_argument("--rounds", type=int, help="in each launch; default: 100 when timing, 15 when counting")
    parser.add_argument("--serve", type=int, nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    workload = on_a_gpu if options.gpu else workload
    if options.serve:
        serve(workload, [socket.socket(fileno=descriptor) for descriptor in options.serve])
    elif options.instructions:
        compare_instructions(workload, options.launches or 3, options.rounds or 15)
    else:
        compare_times(workload, options.launches or 10, options.rounds or 100)
