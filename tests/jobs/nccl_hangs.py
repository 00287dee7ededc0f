"""nccl_hangs.py RANKS SCENARIO [ARGUMENT...]: hangs inside NCCL, and their lookalikes. Rank 1 is the odd one.

A `delay` is how long the fault lasts, in seconds.
"""

import ctypes
import sys
import threading
import time
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path

from bare_nccl import (
    FLOAT32,
    all_reduce,
    cuda,
    end_capture,
    fork_ranks,
    init,
    instantiate,
    launch_endless_kernel,
    made_by,
    nccl,
    new_buffer,
    new_stream,
    ok,
    ready,
    switch_on,
)

CUPTI = next(Path(__file__).parents[2].glob("build/emulator/lib/libcupti.so.*")).name


def fall_behind(delay):
    if odd:
        time.sleep(float(delay))  # idle


def synchronize():
    ok(cuda.cudaDeviceSynchronize())


def transfer(communicator, on):
    """From rank 0 to rank 1."""
    ok((nccl.ncclRecv if odd else nccl.ncclSend)(data, c_size_t(4), FLOAT32, 1 - rank, communicator, on))


def opposite_orders(second="all_reduce", order="crossed"):
    other, other_stream = init(size, next(ids), rank), new_stream()
    calls = [lambda: all_reduce(data, world, stream), lambda: all_reduce(data, other, other_stream)]
    if second == "transfer":
        calls[1] = lambda: transfer(other, other_stream)
    for call in reversed(calls) if odd and order == "crossed" else calls:
        call()
    synchronize()


def kernel_beside_a_call(who="odd", where="apart"):
    """The call is launched first, as a bucket is before the rest of backward."""
    has_kernel = odd or who == "all"
    switch_on("ENDLESS_KERNEL_FILLS_DEVICE")
    call_stream, kernel_stream = (new_stream(0), None) if where == "legacy" else (stream, new_stream())
    if not odd:
        time.sleep(0.3)
    all_reduce(data, world, call_stream)
    if where == "after_event":
        event = made_by(cuda.cudaEventCreateWithFlags, 0)
        ok(cuda.cudaEventRecord(event, call_stream))
        ok(cuda.cudaStreamWaitEvent(kernel_stream, event, 0))
    if has_kernel:
        launch_endless_kernel(kernel_stream)  # kernel
    synchronize()


def waits_for_a_signal(delay, then="synchronize"):
    fall_behind(delay)
    for peer in range(size) if odd else []:
        ok(nccl.ncclSignal(peer, 0, 0, 0, world, stream))
    if not odd:
        ok(nccl.ncclWaitSignal(1, (c_int * 4)(1, 1, 0, 0), world, stream))
    if then == "all_reduce":
        all_reduce(data, world, stream)
    synchronize()


def skips_a_signal():
    if not odd:
        ok(nccl.ncclWaitSignal(1, (c_int * 4)(1, 1, 0, 0), world, stream))
    all_reduce(data, world, stream)
    synchronize()


def spins_in_a_kernel():
    """As in symmetric memory's barrier, of which NCCL knows nothing."""
    fall_behind(600)
    launch_endless_kernel(stream)
    synchronize()


def one_stuck_kernel_among_idle_ranks():
    if odd:
        launch_endless_kernel(stream)
        synchronize()
    time.sleep(600)


def capture():
    ok(cuda.cudaStreamBeginCapture(stream, 1))
    all_reduce(data, world, stream)  # captured
    return end_capture(stream)  # capture


def live_graph(function, delay, how=""):
    executable = instantiate(capture())
    ok(cuda.cudaGraphLaunch(executable, stream))
    synchronize()
    timer = threading.Timer(float(delay) if odd else 0, cuda.cudaGraphExecDestroy, [executable])
    timer.start()
    tear_down(function, how)


def tear_down(function, how=""):
    ok(nccl.ncclGroupStart() if how == "grouped" else 0)
    ok(getattr(nccl, function)(world))  # teardown
    ok(nccl.ncclGroupEnd() if how == "grouped" else 0)
    if function == "ncclCommFinalize":
        ready(world)
    sys.exit()


def late_for_teardown(delay):
    switch_on("TEARDOWN_WAITS_FOR_PEERS")
    fall_behind(delay)
    tear_down("ncclCommDestroy")


def early_teardown(of="another"):
    other = init(size, next(ids), rank)
    switch_on("TEARDOWN_WAITS_FOR_PEERS")
    if not odd:
        all_reduce(data, other if of == "another" else world, stream)
        synchronize()
    tear_down("ncclCommDestroy")


def crossed_teardowns():
    communicators = [world, init(size, next(ids), rank)]
    switch_on("TEARDOWN_WAITS_FOR_PEERS")
    for communicator in reversed(communicators) if odd else communicators:
        ok(nccl.ncclCommDestroy(communicator))


def teardown_behind_a_call():
    fall_behind(600)
    all_reduce(data, world, stream)
    tear_down("ncclCommDestroy")


def aborts_with_a_live_graph():
    """As a watchdog does when a call is overdue."""
    instantiate(capture())
    fall_behind(600)
    all_reduce(data, world, stream)
    time.sleep(0.3)
    tear_down("ncclCommAbort")


def host_barrier(function, delay, how=""):
    """Rank 1 is late for the third."""
    arguments = {
        "ncclCommWindowRegister": [data, c_size_t(256), byref(c_void_p()), 0],
        "ncclDevCommCreate": [data, data],
        "ncclCommSuspend": [1],
        "ncclCommResume": [],
    }
    pair = ["ncclCommSuspend", "ncclCommResume"]
    for step in range(3):
        for name in pair if function in pair else [function]:
            fall_behind(delay if (step, name) == (2, function) else 0)
            ok(nccl.ncclGroupStart() if how == "grouped" else 0)
            ok(getattr(nccl, name)(world, *arguments[name]))  # host barrier
            ok(nccl.ncclGroupEnd() if how == "grouped" else 0)
            ready(world)


def suspends_behind_a_dead_link():
    switch_on("DEAD_LINK", 2)
    all_reduce(data, world, stream)
    ok(nccl.ncclCommSuspend(world, 1))


def late_for_init(delay):
    fall_behind(delay)
    init(size, next(ids), rank)


def late_for_split(delay):
    fall_behind(delay)
    ok(nccl.ncclCommSplit(world, 0, rank, byref(child := c_void_p()), None))
    ready(world)
    assert child


def works_while_a_creation_is_in_progress():
    """The others poll once a step, for longer than the timeout."""
    second, state = None, c_int()
    for step in range(30):
        if step == (29 if odd else 0):
            second = made_by(nccl.ncclCommInitRankConfig, size, next(ids), rank, None)
        all_reduce(data, world, stream)
        if second:
            ok(nccl.ncclCommGetAsyncError(second, byref(state)))
        time.sleep(0.1)
    ready(second)


def symmetric_kernels():
    ok(nccl.ncclCommWindowRegister(world, data, c_size_t(256), byref(c_void_p()), 0))
    all_reduce(data, world, stream)
    synchronize()


def message_too_long(noticed_by):
    switch_on("DEAD_LINK", 2)
    switch_on("USAGE_ERROR_RANK", 1)
    if noticed_by == "poll":
        all_reduce(data, world, stream)
    while noticed_by == "call" and nccl.ncclAllReduce(data, data, c_size_t(4), FLOAT32, 0, world, stream) == 0:
        time.sleep(0.1)
    while noticed_by == "poll" and ready(world) == 0:
        time.sleep(0.1)
    time.sleep(600)


def gives_up_a_misused_communicator():
    """A non-blocking communicator keeps the reason of a refusal as its error."""
    other = init(size, next(ids), rank)
    ok(nccl.ncclCommSuspend(other, 1))
    ready(other)
    assert nccl.ncclAllReduce(data, data, c_size_t(4), FLOAT32, 0, other, stream) == ready(other) == 5
    time.sleep(1.5)


def replays_a_copy(how, replays=3):
    """The others replay what they captured."""
    graph = capture()
    if odd and how == "clone":
        graph, original = made_by(cuda.cudaGraphClone, graph), graph
        ok(cuda.cudaGraphDestroy(original))
    elif odd:
        graph, child = made_by(cuda.cudaGraphCreate, 0), graph
        made_by(cuda.cudaGraphAddChildGraphNode, graph, None, c_size_t(0), child)
        ok(cuda.cudaGraphDestroy(child))
    executable = instantiate(graph)
    for _ in range(int(replays) if odd else 3):
        ok(cuda.cudaGraphLaunch(executable, stream))
    synchronize()
    ok(cuda.cudaGraphExecDestroy(executable))


def stuck_in_a_graph():
    switch_on("DEAD_LINK", 2)
    ok(cuda.cudaGraphLaunch(instantiate(capture()), stream))
    synchronize()


def kernel_in_a_graph(where):
    ok(cuda.cudaStreamBeginCapture(stream, 1))
    for part in ("before", "call", "after"):
        if part == "call":
            all_reduce(data, world, stream)
        elif odd and part == where:
            launch_endless_kernel(stream)
    executable = instantiate(end_capture(stream))
    for _ in range(2):
        ok(cuda.cudaGraphLaunch(executable, stream))
    synchronize()


def starts_a_profiler(function):
    cupti = ctypes.CDLL(CUPTI)
    made_by(getattr(cupti, function), ctypes.CFUNCTYPE(None)(lambda: None), None, None)


size = int(sys.argv[1])
rank, ids = fork_ranks(size)
odd = rank == 1
data, stream = new_buffer(), new_stream()
world = init(size, next(ids), rank)
all_reduce(data, world, stream)
synchronize()
globals()[sys.argv[2]](*sys.argv[3:])
ok(nccl.ncclCommDestroy(world))
