"""rank_faults.py SCENARIO: things that befall the last rank, or the last two, outside communication."""

import ctypes
import os
import re
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from ranks import start


class Blocking(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, _):
        return os.read(os.pipe()[0], 1)


def crashes():
    ctypes.string_at(0)


def is_killed():
    os.kill(os.getpid(), signal.SIGKILL)


def is_stopped():
    os.kill(os.getpid(), signal.SIGSTOP)


def stops_at_a_breakpoint():
    os.dup2(os.pipe()[0], 0)
    breakpoint()
    return rank


def fills_a_pipe():
    os.write(os.pipe()[1], bytes(1 << 20))


def raises():
    int("seven")


def exits_with_an_error():
    sys.exit(3)


def raises_behind_finally():
    try:
        int("seven")
    finally:
        dist.barrier()


def raises_and_blocks_in_finally():
    try:
        int("seven")
    finally:
        threading.Event().wait()


def raises_beside_a_thread():
    threading.Thread(target=time.sleep, args=(600,)).start()
    int("seven")


def spins_in_a_library():
    ctypes.PyDLL(sys.argv[2]).spin()


def spins_with_the_gil():
    re.match(r"(a+)+$", "a" * 64 + "?")


def takes_a_lock_twice():
    lock = threading.Lock()
    with lock, lock:
        pass


def waits_for_a_loader():
    next(iter(torch.utils.data.DataLoader(Blocking(), num_workers=1)))


def two_sleep():
    time.sleep(600)


def saves_slowly():
    while not os.path.exists(os.environ["SAVED"]):
        time.sleep(0.1)


def is_always_late():
    for _ in range(15):
        time.sleep(0.3 * (rank == world - 1))
        dist.all_reduce(value)
        value.cpu()


def cleans_up_in_a_handler():
    try:
        int("seven" if rank == world - 1 else "7")
        dist.barrier()
    except ValueError:
        dist.barrier()


rank, world = start()
scenario, value = sys.argv[1], torch.zeros(4)
dist.all_reduce(value)
value.cpu()
if rank >= world - {"two_sleep": 2, "is_always_late": world, "cleans_up_in_a_handler": world}.get(scenario, 1):
    globals()[scenario]()
dist.all_reduce(value)
value.cpu()
dist.destroy_process_group()
