"""`emulate --check`: can this Python's PyTorch run on the stand-ins? Does not import it, which takes seconds."""

from __future__ import annotations

import importlib.util
import runpy
import sys
from pathlib import Path


def obstacle(libraries: Path, cuda_major: str) -> str | None:
    for name in ("cudart", "cuda", "cublas", "cublasLt", "nccl"):
        if not (libraries / f"lib{name}.so").exists():
            return "the stand-ins are not built; run scripts/build all"
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return f"{sys.executable} has no PyTorch"
    build = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    version, cuda = build["__version__"], build.get("cuda")
    if not cuda:
        return f"PyTorch {version} was built without CUDA"
    if cuda.split(".")[0] != cuda_major:
        return f"PyTorch {version} uses CUDA {cuda}, and the emulator was built for CUDA {cuda_major}"
    return None


if __name__ == "__main__":
    reason = obstacle(Path(sys.argv[1]), sys.argv[2])
    sys.exit(reason and f"emulate: {reason}")
