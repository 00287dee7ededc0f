"""Answers the set-up scripts' questions about the Python that runs this file, without importing PyTorch."""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import os
import re
import site
import sys
from pathlib import Path

# A header that the build needs, and NVIDIA's package of it for CUDA 12 and for later versions.
HEADER_PACKAGES = {
    "cuda_runtime.h": ("nvidia-cuda-runtime-cu12", "nvidia-cuda-runtime"),
    "crt/host_config.h": ("nvidia-cuda-nvcc-cu12", "nvidia-cuda-crt"),
    "nv/target": ("nvidia-cuda-cccl-cu12", "nvidia-cuda-cccl"),
    "cupti_callbacks.h": ("nvidia-cuda-cupti-cu12", "nvidia-cuda-cupti"),
    "nccl.h": ("nvidia-nccl-cu12", "nvidia-nccl-cu13"),
}


def installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def include_folders() -> list[Path]:
    """The packages that came with PyTorch win over a toolkit: the emulator must share PyTorch's struct layouts."""
    packaged = [folder for entry in sys.path for folder in sorted(Path(entry).glob("nvidia/*/include"))]
    if any((folder / "cuda_runtime.h").exists() for folder in packaged):
        return packaged
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
    return packaged + [
        folder for folder in (toolkit, toolkit / "cccl", toolkit.parent / "extras/CUPTI/include") if folder.is_dir()
    ]


def missing_header_packages() -> list[str]:
    folders = include_folders()
    cuda_12 = installed_version("nvidia-cuda-runtime-cu12")
    runtime = cuda_12 or installed_version("nvidia-cuda-runtime")
    wanted = []
    for header, packages in HEADER_PACKAGES.items():
        if not any((folder / header).exists() for folder in folders):
            pin = f"=={'.'.join(runtime.split('.')[:2])}.*" if runtime and header != "nccl.h" else ""
            wanted.append(packages[0 if cuda_12 else 1] + pin)
    return wanted


def missing_numpy() -> list[str]:
    """One that is there stays: PyTorch was built against a range of versions, and before 2.3 that excludes NumPy 2."""
    if importlib.util.find_spec("numpy") is not None:
        return []
    torch = tuple(int(number) for number in re.findall(r"\d+", installed_version("torch") or "")[:2])
    return ["numpy<2" if torch and torch < (2, 3) else "numpy"]


def site_packages() -> list[str]:
    """Lines for a .pth file that lets another environment import this one's packages."""
    if importlib.util.find_spec("torch") is None:
        sys.exit(1)
    folders = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    return [f"import site; site.addsitedir({folder!r})" for folder in folders if Path(folder).is_dir()]


def main() -> None:
    answers = {
        "include-folders": lambda: ";".join(map(str, include_folders())),
        "missing-packages": lambda: " ".join(missing_header_packages() + missing_numpy()),
        "site-packages": lambda: "\n".join(site_packages()),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", choices=answers)
    print(answers[parser.parse_args().question]())


if __name__ == "__main__":
    main()
