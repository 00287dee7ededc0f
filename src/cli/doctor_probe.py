"""The probe of `whyhang doctor -- PYTHON`: one rank's worth of training, under the library.

It writes what it learns, and all other output, to the file that its argument names. See doctor.cpp.
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path


def tell(name: str, value: object) -> None:
    os.write(1, f"\n@{name} {' '.join(str(value).splitlines())}\n".encode(errors="replace"))


def attempt(part: str, step: Callable[[], None]) -> bool:
    tell("trying", part)
    try:
        step()
    except Exception as error:
        tell(f"{part}_error", f"{type(error).__name__}: {error}")
        return False
    return True


def loaded_library(prefix: str) -> str | None:
    mappings = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    paths = (line[line.index("/") :] for line in mappings if "/" in line)
    return next((path for path in paths if Path(path).name.startswith(prefix)), None)


def ask_driver() -> None:
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    tell("driver", f"CUDA {version.value // 1000}.{version.value % 1000 // 10}")


def import_pytorch() -> None:
    import torch

    tell("pytorch", torch.__version__)
    if cupti := loaded_library("libcupti"):
        tell("cupti_path", cupti)
    if torch.distributed.is_available() and torch.distributed.is_nccl_available():
        tell("nccl", ".".join(map(str, torch.cuda.nccl.version())))
        if torch.cuda.nccl.version() >= (2, 28):
            tell("nccl_has_profiler", "yes")
        path = loaded_library("libnccl.so") or loaded_library("libnccl-") or loaded_library("librccl")
        tell("nccl_path" if path else "nccl_static", path or "PyTorch")


def train_on_gloo() -> None:
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    model(torch.ones(2)).sum().backward()
    dist.destroy_process_group()


def find_device() -> None:
    import torch

    torch.cuda.init()
    tell("device", torch.cuda.get_device_name(0))


def reduce_on_nccl() -> None:
    import torch
    import torch.distributed as dist

    if dist.is_initialized():
        dist.destroy_process_group()
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    dist.all_reduce(torch.ones(4, device="cuda"))
    torch.ones(4, device="cuda")  # a kernel, now that tracking has begun
    torch.cuda.synchronize()
    tell("nccl_ran", "yes")
    dist.destroy_process_group()


def main() -> None:
    output = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    if sys.path and sys.path[0] == "":
        del sys.path[0]  # the working directory's modules are none of our business
    tell("python", platform.python_version())
    if start_recording := getattr(ctypes.CDLL(None), "whyhang_start_recording", None):
        tell("preloaded", "yes")
        start_recording()
    attempt("driver", ask_driver)
    if importlib.util.find_spec("torch") is None:
        tell("no_pytorch", "yes")
    elif attempt("pytorch", import_pytorch):
        attempt("pytorch", train_on_gloo)
        if attempt("device", find_device):
            attempt("nccl", reduce_on_nccl)
    tell("finished", "yes")


main()
