"""rank_entry.py SCRIPT [ARGUMENT...]: runs a rank on a machine that may have fewer GPUs, GPU_COUNT, than ranks."""

import os
import runpy
import sys
from pathlib import Path


def become_rank(rank, path, arguments):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    gpus = int(os.environ.get("GPU_COUNT", 0))
    if 0 < gpus < int(os.environ["WORLD_SIZE"]):
        # NCCL refuses two ranks on one GPU unless it takes them for different hosts, and then it uses sockets.
        os.environ.update(LOCAL_RANK=str(rank % gpus), NCCL_HOSTID=f"rank-{rank}", NCCL_IB_DISABLE="1")
    sys.argv, sys.path[0] = [path, *arguments], str(Path(path).parent)
    runpy.run_path(path, run_name="__main__")
    sys.exit(0)


if __name__ == "__main__":
    become_rank(int(os.environ["RANK"]), sys.argv[1], sys.argv[2:])
