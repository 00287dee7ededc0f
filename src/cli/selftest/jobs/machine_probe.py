"""What this Python and this machine have."""

from __future__ import annotations

import platform
import re
import warnings
from pathlib import Path

import cuda_driver
import torch
import torch.distributed as dist
from rank_context import Rank


def why_no_gpu() -> str:
    if torch.version.cuda is None:
        return "this PyTorch was built without CUDA"
    if not dist.is_nccl_available():
        return "this PyTorch was built without NCCL"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        return re.split(r"\.\s|\n", str(error))[0]
    return "" if torch.cuda.device_count() > 0 else "CUDA shows no device"


def why_no_fsdp2(has_gpu: bool) -> str:
    if torch.__version__ < (2, 6):
        return f"PyTorch {torch.__version__} has no torch.distributed.fsdp.fully_shard"
    return "" if has_gpu or torch.__version__ >= (2, 8) else "FSDP2 needs a GPU before PyTorch 2.8"


def driver_release() -> str:
    try:
        found = re.search(r"\d+\.\d+(\.\d+)?", Path("/proc/driver/nvidia/version").read_text())
    except OSError:
        return ""
    return found[0] if found else ""


def describe(rank: Rank) -> None:
    obstacle = why_no_gpu()
    rank.tell(python=platform.python_version(), pytorch=str(torch.__version__), cuda=torch.version.cuda or "")
    rank.tell(why_no_gpu=obstacle, why_no_fsdp2=why_no_fsdp2(not obstacle))
    if torch.version.cuda is not None and dist.is_nccl_available():
        rank.tell(nccl=".".join(map(str, torch.cuda.nccl.version())))
    if not obstacle:
        devices = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
        rank.tell(devices=devices, driver_cuda=cuda_driver.version(), driver_release=driver_release())
