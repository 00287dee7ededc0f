"""fork_server.py FOLDER: imports PyTorch once, and forks the ranks of each job that is requested in that folder.

Everything is passed in files, which needs no port and works through any wrapper of Python.
"""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import importlib
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import cuda_driver
from job_request import publish

PR_SET_PDEATHSIG = 1
WORKSPACE = Path(__file__).parent


def import_pytorch() -> None:
    import torch

    if not torch.distributed.is_available():
        sys.exit(f"PyTorch {torch.__version__} was built without torch.distributed")
    for module in ("torch._dynamo", "torch.distributed.fsdp", "torch.distributed.tensor"):  # each takes seconds
        with contextlib.suppress(ImportError):
            importlib.import_module(module)


def is_orphaned() -> bool:
    """The selftest holds a lock for as long as it lives."""
    try:
        with open(WORKSPACE / "lifeline") as lifeline:
            fcntl.flock(lifeline, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except FileNotFoundError:
        pass
    return True


def leave(*_: object) -> None:
    if is_orphaned():
        shutil.rmtree(WORKSPACE, ignore_errors=True)
    os._exit(1)


def pause() -> None:
    if is_orphaned():
        leave()
    time.sleep(0.02)


def become_rank(server: int, job: Path, rank: int, settings: dict[str, str], must_exec: bool) -> None:
    """The end of a process frees its GPU whatever runs there, so it comes with the server's, or else by an alarm."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != server:
        os._exit(1)
    description = json.loads((job / "job.json").read_text())
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(description["seconds"] + 10)

    log = os.open(job / f"rank-{rank}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update({**settings, **description["environment"]})
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(description["ranks"]))
    if must_exec:
        os.execv(sys.executable, [sys.executable, str(WORKSPACE / "rank_main.py"), str(job)])
    importlib.import_module("rank_main").main(job)
    sys.exit(0)


def run_job(job: Path, settings: dict[str, str]) -> None:
    """Its ending is the first rank that fails, with its status, or else nothing. The selftest kills the others."""
    server, ranks = os.getpid(), {}
    must_exec = cuda_driver.has_started()  # by something that the site imports; in a fork the driver denies it
    for rank in range(json.loads((job / "job.json").read_text())["ranks"]):
        if (child := os.fork()) == 0:
            become_rank(server, job, rank, settings, must_exec)
        ranks[child] = rank
    has_ended = False
    while ranks:
        child, status = os.waitpid(-1, os.WNOHANG)
        if child not in ranks:
            pause()
            continue
        rank = ranks.pop(child)
        if not has_ended and (status != 0 or not ranks):
            has_ended = True
            with contextlib.suppress(FileNotFoundError):  # the selftest has killed the job and removed its folder
                publish(job / "ending.json", {"rank": rank, "status": status} if status != 0 else {})


def main() -> None:
    folder = Path(sys.argv[1])
    signal.signal(signal.SIGTERM, leave)
    import_pytorch()
    (folder / "ready").touch()
    while True:
        while not (folder / "request.json").exists():
            pause()
        request = json.loads((folder / "request.json").read_text())
        (folder / "request.json").unlink()
        run_job(Path(request["job"]), request["settings"])


main()
