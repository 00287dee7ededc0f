"""Where the stand-ins are."""

import ctypes
import os
from pathlib import Path


def load(name: str) -> ctypes.CDLL:
    """Loads a stand-in with local scope. Whatever needs that soname afterwards gets it instead of the real library."""
    folder = Path(os.environ["WHYHANG_EMULATOR_LIBRARIES"])
    return ctypes.CDLL(str((folder / f"lib{name}.so").resolve()), mode=os.RTLD_LOCAL)
