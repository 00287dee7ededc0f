"""Answers like a PyTorch that has NCCL inside it, and can do nothing else."""

from types import SimpleNamespace

__version__ = "1.13.1"
distributed = SimpleNamespace(is_available=lambda: True, is_nccl_available=lambda: True)
cuda = SimpleNamespace(nccl=SimpleNamespace(version=lambda: (2, 14, 3)))
