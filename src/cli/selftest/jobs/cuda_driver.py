"""The few calls of NVIDIA's driver that PyTorch does not offer. They use the context that PyTorch has made current."""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

_LIBRARY = "libcuda.so.1"
_STREAM_NON_BLOCKING = 1
_EVENT_DISABLE_TIMING = 2
_HOST_MEMORY_MAPPED = 2


def call(function: str, *arguments: object) -> None:
    driver = ctypes.CDLL(_LIBRARY)
    if error := getattr(driver, function)(*arguments):
        name = ctypes.c_char_p()
        driver.cuGetErrorName(error, byref(name))
        raise RuntimeError(f"{function} returned {(name.value or b'an unknown error').decode()} ({error})")


def has_started() -> bool:
    """If so, a fork of this process cannot use CUDA."""
    try:
        driver = ctypes.CDLL(_LIBRARY, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(byref(c_int())) == 0)


def version() -> int:
    """The newest CUDA that the driver supports, as 12040 for 12.4."""
    number = c_int()
    call("cuDriverGetVersion", byref(number))
    return number.value


def new_stream() -> c_void_p:
    stream = c_void_p()
    call("cuStreamCreate", byref(stream), _STREAM_NON_BLOCKING)
    return stream


def new_event() -> c_void_p:
    event = c_void_p()
    call("cuEventCreate", byref(event), _EVENT_DISABLE_TIMING)
    return event


class MappedWord:
    """A word of host memory that the device can reach."""

    def __init__(self) -> None:
        memory = c_void_p()
        call("cuMemHostAlloc", byref(memory), c_size_t(ctypes.sizeof(c_uint32)), _HOST_MEMORY_MAPPED)
        self.on_host = ctypes.cast(memory, ctypes.POINTER(c_uint32)).contents
        self.address = c_uint64()
        call("cuMemHostGetDevicePointer_v2", byref(self.address), memory, 0)


@functools.cache
def _kernel(name: str) -> c_void_p:
    module, function = c_void_p(), c_void_p()
    call("cuModuleLoadData", byref(module), Path(__file__).with_name("kernels.ptx").read_bytes())
    call("cuModuleGetFunction", byref(function), module, name.encode())
    return function


def launch(kernel: str, threads: int, stream: c_void_p, *arguments: c_uint32 | c_uint64) -> None:
    """One block of a kernel in kernels.ptx. The first launch loads it, which may wait for every running kernel."""
    addresses = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
    call("cuLaunchKernel", _kernel(kernel), 1, 1, 1, threads, 1, 1, 0, stream, addresses, None)
