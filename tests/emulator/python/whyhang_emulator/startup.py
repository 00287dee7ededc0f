"""Hooks `import torch`. A Python process that never imports it is left alone."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

from . import libraries


class _TorchLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, torch: ModuleType) -> None:
        # PyTorch's RPATH outranks LD_LIBRARY_PATH, and LD_PRELOAD would give these a global scope that they never have.
        for name in ("cublasLt", "cublas", "nccl"):
            libraries.load(name)
        if libraries.path_of("cupti").exists():
            libraries.load("cupti")
        super().exec_module(torch)
        torch.backends.cudnn.enabled = False
        if os.environ.get("WHYHANG_EMULATOR_NUMERICS") == "1":
            from . import numerics

            numerics.enable()


class _TorchFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "torch" else None
        if spec is None or spec.origin is None:
            return None
        spec.loader = _TorchLoader(name, spec.origin)
        return spec


def prepare_torch_import() -> None:
    sys.meta_path.insert(0, _TorchFinder())


def run_hidden_sitecustomize() -> None:
    """Python imports only the first `sitecustomize`, and the user or the system may have one too."""
    ours = Path(__file__).resolve().parents[1]
    others = [entry for entry in sys.path if Path(entry).resolve() != ours]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
