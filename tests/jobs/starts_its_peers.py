"""starts_its_peers.py SCENARIO: as under Lightning, rank 0 starts the others and does not wait for them."""

import contextlib
import os
import subprocess
import sys
import time

import torch
import torch.distributed as dist

RANKS = 3
scenario = sys.argv[1]
parent = os.getppid()
rank = int(os.environ.get("RANK", "0"))
port = int(os.environ["MASTER_PORT"]) if rank > 0 else 0
store = dist.TCPStore("127.0.0.1", port, is_master=rank == 0, wait_for_workers=False)
if rank == 0:
    for peer in range(1, RANKS):
        subprocess.Popen(
            [sys.executable, *sys.argv], env={**os.environ, "RANK": str(peer), "MASTER_PORT": str(store.port)}
        )
dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
dist.barrier()
time.sleep(1)
dist.barrier()
if rank == 0:
    sys.exit()

while os.getppid() == parent:
    time.sleep(0.05)
time.sleep(600 if scenario == "peers_stay_on" else 1)
if scenario.startswith("leaves_early"):
    with contextlib.suppress(RuntimeError if scenario.endswith("catch_it") else ()):
        dist.all_reduce(torch.ones(1))  # waiting
    dist.barrier()
