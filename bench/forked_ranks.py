"""Starts many Gloo ranks on a small machine: one process imports PyTorch, and forks them."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Iterable


def rendezvous(world_size: int) -> dict[str, str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(world_size)}
    return {**address, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def run_ranks(ranks: Iterable[int], work: Callable[[int], None]) -> None:
    import torch._dynamo  # every optimizer imports it

    children = []
    for rank in ranks:
        if (child := os.fork()) == 0:
            os.environ["RANK"] = str(rank)
            torch.distributed.init_process_group("gloo")
            work(rank)
            os._exit(0)
        children.append(child)
    for child in children:
        os.waitpid(child, 0)
