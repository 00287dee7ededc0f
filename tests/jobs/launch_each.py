"""launch_each.py FOLDER RANKS SCRIPT SCENARIO...: one job for each scenario, for the price of one import of PyTorch.

A job's traces go to FOLDER/SCENARIO, and its output to FOLDER/SCENARIO.log.
"""

import multiprocessing
import os
import runpy
import sys
from pathlib import Path

import torch._dynamo  # noqa: F401  (every optimizer imports it)

folder, ranks, script = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]


def run(scenario, rank):
    log = os.open(folder / f"{scenario}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update(
        RANK=str(rank),
        WORLD_SIZE=str(ranks),
        WHYHANG_DIR=str(folder / scenario),
        INIT_METHOD=f"file://{folder / scenario}.store",
    )
    sys.argv = [script, scenario]
    runpy.run_path(script, run_name="__main__")


for scenario in sys.argv[4:]:
    processes = [
        multiprocessing.get_context("fork").Process(target=run, args=(scenario, rank)) for rank in range(ranks)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
