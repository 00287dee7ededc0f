"""Where the stand-ins are."""

import ctypes
import os
from pathlib import Path


def path_of(name: str) -> Path:
    if name == "nccl" and (real := os.environ.get("WHYHANG_EMULATOR_REAL_NCCL")):
        return Path(real)
    return Path(os.environ["WHYHANG_EMULATOR_LIBRARIES"], f"lib{name}.so").resolve()


def load(name: str) -> ctypes.CDLL:
    """Loads a stand-in with local scope. Whatever needs that soname afterwards gets it instead of the real library."""
    return ctypes.CDLL(str(path_of(name)), mode=os.RTLD_LOCAL)
