"""branch_faults.py SCENARIO: ranks that part at the marked line, threads that share a group, and their lookalikes."""

import contextlib
import ctypes
import fcntl
import gc
import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from ranks import start
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel as DDP


def reduce(size):
    dist.all_reduce(torch.ones(size))


def update(has_gradient):
    if not has_gradient:  # returns_early
        return
    reduce(2)


def returns_early():
    for step in range(3):
        update(not (is_last and step == 1))
        reduce(1)


def exits_from_the_loop():
    for step in range(3):  # exits_from_the_loop
        reduce(1)
        if is_last and step == 1:  # exits_from_the_loop
            sys.exit(0)


def swallows_an_error():
    for step in range(3):
        reduce(1)
        try:
            int("seven" if is_last and step == 1 else "7")
            reduce(2)
        except ValueError:  # swallows_an_error
            continue


def gathers_inside_join():
    model = DDP(torch.nn.Linear(2, 2))
    with Join([model]):
        for batch in torch.ones(3 - is_last, 2):  # gathers_inside_join
            output = model(batch)
            dist.all_gather([torch.empty(2) for _ in range(world)], output.detach())
            output.sum().backward()


def first_stage_has_nothing_to_report():
    losses = {"balance": 1} if rank > 0 else {}
    for step in range(4):
        if rank > 0:
            dist.recv(torch.ones(1), rank - 1)
        if not is_last:  # first_stage_has_nothing_to_report
            dist.send(torch.ones(1), rank + 1)
        for _ in losses if step == 2 else ():  # first_stage_has_nothing_to_report
            reduce(1)


def has_three_ways_to_skip():
    if world > 1:  # noqa: SIM102
        if world < 9:  # noqa: SIM102
            if is_last:
                reduce(1)
    dist.barrier()


def stop_at_a_signal(is_signalled, agrees):
    stops = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: stops.set())
    for step in range(5):  # most_get_a_signal
        flag = torch.tensor(int(stops.is_set()))
        dist.all_reduce(flag)
        if is_signalled and step == 2:
            signal.raise_signal(signal.SIGUSR1)
        if flag if agrees else stops.is_set():  # most_get_a_signal
            break
    dist.barrier()


def most_get_a_signal():
    stop_at_a_signal(not is_last, agrees=False)


def all_agree_on_a_signal():
    stop_at_a_signal(is_last, agrees=True)


def parts_long_after_a_signal():
    signal.signal(signal.SIGUSR1, lambda *_: None)
    if not is_last:
        signal.raise_signal(signal.SIGUSR1)
    for _ in range(5 - is_last):  # parts_long_after_a_signal
        reduce(1)
    dist.barrier()


def join_by_hand(orders):
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    groups = [dist.ProcessGroupGloo(dist.PrefixStore(name, store), place, 2) for name, place in orders[rank]]
    dist.barrier()  # the store ends with rank 0
    return groups


def own_groups_are_joined_crosswise():
    join_by_hand([[], [("a", 0), ("b", 0)], [("b", 1), ("a", 1)]])


def own_groups_are_joined_in_order():
    for group in join_by_hand([[("a", 0), ("c", 0)], [("a", 1), ("b", 0)], [("b", 1), ("c", 1)]]):
        group.allreduce(torch.ones(2)).wait()


def own_group_gets_different_calls():
    for group in join_by_hand([[], [("a", 0)], [("a", 1)]]):
        (group.barrier() if is_last else group.allreduce(torch.ones(2))).wait()


def one_has_other_splits():
    size = 3 if rank == 1 else 6
    time.sleep(0.3 if rank == 1 else 0)
    dist.all_to_all_single(torch.empty(size), torch.ones(size))


def one_in_a_ring_has_another_size():
    size = 1 if rank == 1 else 2
    dist.barrier()
    time.sleep(0.3 if rank == 1 else 0)
    for work in [dist.isend(torch.ones(size), (rank + 1) % world), dist.irecv(torch.empty(size), (rank - 1) % world)]:
        work.wait()


def threads_overlap_in_one_order():
    thread = threading.Thread(target=lambda: (time.sleep(0.6 * is_last), reduce(1)))
    thread.start()
    time.sleep(0.9 if is_last else 0.3)
    reduce(2)
    thread.join()


def threads_take_turns():
    for _ in range(3):
        thread = threading.Thread(target=reduce, args=(1,))
        thread.start()
        thread.join()
        reduce(2)


def train_beside_a_save(group):
    """Every rank's save is slow to write, so that the main thread's call falls between the same two of its own."""

    class SlowWriter(dcp.FileSystemWriter):
        def write_data(self, plan, planner):
            is_writing.set()
            time.sleep(1)
            return super().write_data(plan, planner)

    is_writing = threading.Event()
    writer = SlowWriter(os.path.join(os.environ["WHYHANG_DIR"], os.pardir, "checkpoint"))
    saved = dcp.async_save({"weights": torch.ones(2)}, storage_writer=writer, process_group=group)
    is_writing.wait()
    reduce(1)
    saved.result()


def saves_on_the_training_group():
    train_beside_a_save(None)


def saves_on_its_own_group():
    train_beside_a_save(dist.new_group())


def frees_a_long_chain_of_exceptions():
    class OwnError(OSError):
        pass

    latest = None
    for index in range(300_000):
        error = (ValueError, OwnError)[index // 1000 % 2]()
        error.__context__, latest = latest, error


def drops_and_collects_tracebacks():
    for drops in (True, False):
        try:
            int("seven")
        except ValueError as error:
            error.cycle = None if drops else error
            if drops:
                error.__traceback__ = None
            reduce(1)
        gc.collect()


def finds_its_own_signal_handler():
    libc, action = ctypes.CDLL(None), (ctypes.c_void_p * 32)()
    libc.signal.restype = ctypes.c_void_p
    seen = []
    handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(seen.append)
    action[0] = address = ctypes.cast(handler, ctypes.c_void_p).value
    libc.sigaction(signal.SIGUSR2, action, None)
    # signal() goes around sigaction's wrapper, and what it returns must still lead to the handler.
    action[0] = libc.signal(signal.SIGUSR2, ctypes.c_void_p(signal.SIG_IGN))
    libc.sigaction(signal.SIGUSR2, action, action)
    libc.sigaction(signal.SIGUSR2, None, action)
    signal.raise_signal(signal.SIGUSR2)
    assert (action[0], seen) == (address, [signal.SIGUSR2])


def publish(group):
    time.sleep(1 if is_last else 0)
    dist.broadcast(torch.ones(3), 0, group=group)


def race(group):
    thread = threading.Thread(target=publish, args=(group,))
    thread.start()
    time.sleep(0.5)
    reduce(3)
    thread.join()


def threads_share_a_group():
    race(None)


def threads_have_a_group_each():
    race(dist.new_group())


@contextlib.contextmanager
def locked(lock):
    """The last rank gets it first."""
    with open(os.path.join(os.environ["WHYHANG_DIR"], os.pardir, "lock"), "w") as file:
        if is_last:
            lock(file, fcntl.LOCK_EX)
        dist.barrier()
        lock(file, fcntl.LOCK_EX)
        yield


def waits_under_flock():
    with locked(fcntl.flock):
        dist.barrier()


def waits_under_lockf():
    with locked(fcntl.lockf):
        dist.barrier()


def waits_after_the_lock():
    with locked(fcntl.flock):
        time.sleep(0.2)
    dist.barrier()


if sys.argv[1].startswith("saves"):  # it is slow to import
    import torch.distributed.checkpoint as dcp
rank, world = start()
is_last = rank == world - 1
globals()[sys.argv[1]]()
dist.destroy_process_group()
