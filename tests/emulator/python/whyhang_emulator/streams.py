"""Runs Python functions as kernels: on the thread of an emulated stream, in its order."""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import traceback
from collections.abc import Callable

import torch

from . import libraries

_core = libraries.load("emulator_core")
_core.emulator_launch_python_kernel.argtypes = [ctypes.c_int, ctypes.c_void_p, ctypes.c_uint64]
_core.emulator_backing_of.argtypes = [ctypes.c_void_p]
_core.emulator_backing_of.restype = ctypes.c_void_p
_core.emulator_require_kernel_results.argtypes = [ctypes.c_bool]

_queued: dict[int, Callable[[], object]] = {}
_numbers = itertools.count()


def launch(device: torch.device, kernel: Callable[[], object]) -> None:
    """Queues `kernel` on the device's current stream. If it raises, the device reports a failed assertion."""
    number = next(_numbers)
    _queued[number] = kernel
    stream = torch._C._cuda_getCurrentRawStream(device.index)
    if error := _core.emulator_launch_python_kernel(device.index, stream, number):
        del _queued[number]
        raise torch.cuda.CudaError(error)


def backing_of(address: int) -> int:
    """Where the bytes at a device address really are. The address itself may be guarded."""
    return int(_core.emulator_backing_of(address))


def require_kernel_results(required: bool) -> None:
    """While on, a compiled kernel that would do nothing fails by name."""
    _core.emulator_require_kernel_results(required)


def _run(number: int, captured: bool) -> bool:
    try:
        (_queued[number] if captured else _queued.pop(number))()
    except Exception:
        traceback.print_exc()
        return False
    return True


def _detach(process: int) -> None:
    if os.getpid() == process:  # A forked child has no stream threads.
        _core.emulator_detach_python()


_runner = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_uint64, ctypes.c_bool)(_run)
_python = ctypes.pythonapi
_core.emulator_attach_python(_runner, _python.PyGILState_Check, _python.PyEval_SaveThread, _python.PyEval_RestoreThread)
atexit.register(_detach, os.getpid())
