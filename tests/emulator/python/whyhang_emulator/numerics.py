"""Gives CUDA operators real results, by putting CPU kernels in their place in PyTorch's dispatcher.

The dispatcher is shared by all threads and lies below autograd and tensor subclasses. Unlike a dispatch mode, it
leaves c10d's operators alone, so no Python frame comes between a collective and NCCL.
"""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._decomp import decomposition_table

from . import cpu_kernel, streams

_NAMESPACES = ("aten", "fsdp")

# These launch no kernel, so PyTorch's own code serves them.
_KEPT = {
    *("empty", "empty_strided", "_efficientzerotensor", "resize_", "set_", "is_set_to"),
    *("view", "view_as_real", "view_as_complex", "as_strided", "unfold", "_reshape_alias", "_nested_view_from_buffer"),
    *("_local_scalar_dense", "_fused_sdp_choice"),
}
# One kernel serves all devices, but it picks code that only CUDA has.
_ALSO_REPLACED = ("aten::convolution", "aten::convolution_backward", "aten::copy_")

_libraries: list[torch.library.Library] = []


def enable() -> None:
    """Turns numerics on for every thread."""
    if _libraries:
        return
    libraries = {namespace: torch.library.Library(namespace, "IMPL") for namespace in _NAMESPACES}
    _libraries.extend(libraries.values())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch warns when a kernel is replaced.
        for namespace, name, kernel in _replacements():
            libraries[namespace].impl(name, kernel, "CUDA")
    # Fused attention has no CPU kernel under the same name.
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    streams.require_kernel_results(True)


def disable() -> None:
    streams.require_kernel_results(False)
    while _libraries:
        _libraries.pop()._destroy()


@contextlib.contextmanager
def cpu_numerics() -> Iterator[None]:
    """Numerics for the operators that any thread calls during the block."""
    was_on = bool(_libraries)
    enable()
    try:
        yield
    finally:
        if not was_on:
            disable()


def _replacements() -> Iterator[tuple[str, str, Callable[..., Any]]]:
    special: dict[str, Callable[..., Any]] = {"aten::copy_": _copy, "aten::native_dropout": _dropout}
    for qualified in {*torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"), *_ALSO_REPLACED}:
        namespace, _, name = qualified.partition("::")
        base, _, overload = name.partition(".")
        if namespace not in _NAMESPACES or base in _KEPT:
            continue
        operator = getattr(getattr(getattr(torch.ops, namespace), base), overload or "default")
        if torch._C._dispatch_has_computed_kernel_for_dispatch_key(qualified, "CPU"):
            yield namespace, name, special.get(qualified, functools.partial(cpu_kernel.run, operator))
        elif operator in decomposition_table:  # Such as the backward of RMSNorm.
            yield namespace, name, decomposition_table[operator]


def _copy(target: torch.Tensor, source: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
    copy = torch.ops.aten.copy_.default
    if target.device == source.device:
        return cpu_kernel.run(copy, target, source)
    # Between devices PyTorch's own code ends in cudaMemcpyAsync, and waits where it would on a GPU.
    return copy.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), target, source, non_blocking)


def _dropout(tensor: torch.Tensor, probability: float, train: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    """The CPU kernel cannot be given a generator."""
    kept = 1.0 if train is False else 1.0 - probability
    mask = torch.empty_like(tensor, dtype=torch.bool).bernoulli_(kept)
    return tensor * mask * (1 / kept if kept else 0.0), mask
