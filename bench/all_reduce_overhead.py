"""What recording adds to the host's side of torch.distributed.all_reduce, over NCCL on the emulator.

The emulated stream is kept busy while the calls are made, as a GPU's is when the host runs ahead of it. So the time is
that of the calling thread alone. The markers' events are the emulator's, and tell nothing about a real driver's.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from dataclasses import replace

from live_jobs import Workload, main
from measure import EMULATE

CALLS_IN_A_BLOCK = 200
CALLS_UNTIL_BOTH_RINGS_HAVE_WRAPPED = 33_000


def prepare() -> Callable[[], float]:
    import torch

    torch.distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
    tensor = torch.empty(16, device="cuda")
    gate = torch.empty(1, dtype=torch.int32, device="cuda")
    gate_is_open = ctypes.c_uint32.from_address(gate.data_ptr())  # the emulator's device memory is the host's
    wait_for_value = ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2

    def time_a_call() -> float:
        gate_is_open.value = 0
        if wait_for_value(None, ctypes.c_uint64(gate.data_ptr()), 1, 0) != 0:
            raise RuntimeError("the stream cannot be held")
        started = time.thread_time()
        for _ in range(CALLS_IN_A_BLOCK):
            torch.distributed.all_reduce(tensor)
        spent = time.thread_time() - started
        gate_is_open.value = 1
        torch.cuda.synchronize()
        return spent / CALLS_IN_A_BLOCK

    return time_a_call


def prepare_on_a_gpu() -> Callable[[], float]:
    """One rank's all_reduce launches nothing, so the time until the stream is idle has all that the markers cost."""
    import torch

    torch.distributed.init_process_group("nccl", device_id=torch.device("cuda", 0))
    tensor = torch.empty(16, device="cuda")

    def time_a_call() -> float:
        started = time.perf_counter()
        for _ in range(CALLS_IN_A_BLOCK):
            torch.distributed.all_reduce(tensor)
        torch.cuda.synchronize()
        return (time.perf_counter() - started) / CALLS_IN_A_BLOCK

    return time_a_call


if __name__ == "__main__":
    warm_up_blocks = CALLS_UNTIL_BOTH_RINGS_HAVE_WRAPPED // CALLS_IN_A_BLOCK
    without_markers = {"no markers": {"WHYHANG_PROGRESS": "off"}}
    emulated = Workload("all_reduce", CALLS_IN_A_BLOCK, 1, prepare, [EMULATE], warm_up_blocks, without_markers)
    main(emulated, replace(emulated, prepare=prepare_on_a_gpu, prefix=()), __doc__)
