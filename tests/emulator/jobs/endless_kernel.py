"""Runs the profiler, and then launches a kernel that the emulator has been told never to end."""

import os
import time

import torch

with torch.profiler.profile():
    assert torch.ones(2, device="cuda").tolist() == [1, 1]

torch.cuda._sleep(1)
torch.cuda.synchronize()
os.environ["WHYHANG_EMULATOR_ENDLESS_KERNEL"] = "spin_kernel"
torch.cuda._sleep(1)
time.sleep(0.1)  # For a kernel that wrongly ends to do so.
os._exit(torch.cuda.current_stream().query())  # Without the grace that a stuck stream gets at exit.
