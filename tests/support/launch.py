"""launch.py RANKS SCRIPT [ARGUMENT...]: like torchrun, but it imports PyTorch once and forks, which saves seconds."""

import os
import signal
import sys

import torch._dynamo  # noqa: F401  (every optimizer imports it)
from ports import free_port
from rank_entry import become_rank

ranks, script = int(sys.argv[1]), sys.argv[2]
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port()), WORLD_SIZE=str(ranks))

children = set()
for rank in range(ranks):
    if child := os.fork():
        children.add(child)
        continue
    become_rank(rank, script, sys.argv[3:])

while children:
    child, status = os.wait()
    children.discard(child)
    if status != 0:
        for other in children:
            os.kill(other, signal.SIGTERM)
            os.waitpid(other, 0)
        sys.exit(1)
