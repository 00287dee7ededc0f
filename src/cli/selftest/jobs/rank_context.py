"""What every job's function is given."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from job_request import publish


class Rank:
    def __init__(self, job: Path, devices: int, store: str) -> None:
        self.number = int(os.environ["RANK"])
        self.count = int(os.environ["WORLD_SIZE"])
        self.is_odd = self.number == self.count - 1  # the one that has the fault
        self.has_cuda = devices > 0
        self.device = torch.device("cuda", self.number % devices) if self.has_cuda else torch.device("cpu")
        self._job = job
        self._store = store
        self._facts: dict[str, object] = {}
        if 0 < devices < self.count:
            # NCCL refuses two ranks on one GPU unless it takes them for different hosts, which must then use sockets.
            os.environ.update(NCCL_HOSTID=f"rank-{self.number}", NCCL_MNNVL_ENABLE="0", NCCL_NVLS_ENABLE="0")
        if self.has_cuda:
            torch.cuda.set_device(self.device)

    def tell(self, **facts: object) -> None:
        self._facts.update(facts)
        publish(self._job / f"rank-{self.number}.json", self._facts)

    def join(self) -> None:
        """Returns once a collective has run, since NCCL connects at the first."""
        value = torch.ones(4, device=self.device)
        store = dist.FileStore(self._store, self.count)
        backend = "nccl" if self.has_cuda else "gloo"
        dist.init_process_group(backend, store=store, rank=self.number, world_size=self.count)
        dist.all_reduce(value)
        self.synchronize()

    def leave(self) -> None:
        self.synchronize()
        dist.all_reduce(torch.ones(4, device=self.device))
        self.synchronize()
        # Gloo's worker needs the GIL to drop that tensor, and PyTorch may hold the GIL as it joins the worker.
        time.sleep(0.2)
        dist.destroy_process_group()

    def synchronize(self) -> None:
        if self.has_cuda:
            torch.cuda.synchronize()

    @contextlib.contextmanager
    def capture(self) -> Iterator[torch.cuda.CUDAGraph]:
        # PyTorch's watchdog spoils a capture if it still polls earlier collectives. Before 2.2 it wakes once a second.
        self.synchronize()
        time.sleep(0.3 if torch.__version__ >= (2, 2) else 1.2)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            yield graph
            time.sleep(0.1)  # long enough for a thread of whyhang's to spoil it, if one can
