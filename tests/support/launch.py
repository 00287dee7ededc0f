"""launch.py RANKS SCRIPT [ARGUMENT...]: like torchrun, but it imports PyTorch once and forks, which saves seconds."""

import os
import runpy
import signal
import socket
import sys
from pathlib import Path

import torch._dynamo  # noqa: F401  (every optimizer imports it)

ranks, script = int(sys.argv[1]), sys.argv[2]
with socket.create_server(("127.0.0.1", 0)) as probe:
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(probe.getsockname()[1]), WORLD_SIZE=str(ranks))

children = set()
for rank in range(ranks):
    if child := os.fork():
        children.add(child)
        continue
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    sys.argv, sys.path[0] = sys.argv[2:], str(Path(script).parent)
    runpy.run_path(script, run_name="__main__")
    sys.exit(0)

while children:
    child, status = os.wait()
    children.discard(child)
    if status != 0:
        for other in children:
            os.kill(other, signal.SIGTERM)
            os.waitpid(other, 0)
        sys.exit(1)
