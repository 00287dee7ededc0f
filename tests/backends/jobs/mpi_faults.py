"""mpi_faults.py SCENARIO: on three ranks. Where one rank is at fault, it is the last."""

import sys
import threading
import time

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, odd = world.rank, world.rank == 2


def uses_objects():
    side = world.Split(rank % 2)
    for step in range(5):
        assert world.bcast({"step": step} if rank == 0 else None) == {"step": step}
        assert world.allreduce(rank) == 3
        side.allgather("x" * rank)
        pending = world.isend(rank, (rank + 1) % 3, tag=step)
        assert world.recv() == (rank - 1) % 3
        pending.wait()


def is_woken_by_a_new_thread():
    threading.Timer(1.2, world.send, (rank, (rank + 1) % 3)).start()
    world.recv(source=(rank - 1) % 3)


def uses_very_many_tags():
    for tag in range(1, 3000):
        if tag == 2990 and odd:
            time.sleep(1.2)
        world.Send(b"x", (rank + 1) % 3, tag)
        world.Recv(bytearray(1), (rank - 1) % 3, tag if tag % 2 else MPI.ANY_TAG)


def broadcasts_in_a_branch():
    for step in range(4):
        if odd and step == 3:  # branch
            world.bcast(step)
        world.Barrier()


def raises():
    world.Barrier()
    if odd:
        int("seven")
    world.Barrier()


def sticks():
    if odd:
        threading.Event().wait()
    world.Barrier()


def crosses_mpi_and_gloo():
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", f"file://{sys.argv[2]}/store", rank=rank, world_size=3)
    for step in range(4):
        if odd and step == 3:
            world.Barrier()
        dist.all_reduce(torch.ones(4))
        world.Barrier()


globals()[sys.argv[1]]()
