"""ctypes_ranks.py LIBRARY...: one process drives several devices through ctypes, with every copy of NCCL given.

On the last copy each rank makes a different call from a different kind of frame. Python's own idea of those places is
printed.
"""

import ctypes
import json
import os
import sys
import traceback

RANKS = 5
FLOAT32 = 7
buffer = (ctypes.c_float * 64)()
places = {}


def arguments(rank, differs):
    if differs:
        frame = traceback.extract_stack()[-2]
        places[rank] = [frame.filename, frame.lineno]
    return buffer, buffer, ctypes.c_size_t(1 + rank * differs), FLOAT32, 0, ctypes.c_void_p(handles[rank]), None


def generator(differs):
    yield
    yield nccl.ncclAllReduce(*arguments(1, differs))


async def coroutine(differs):
    nccl.ncclAllReduce(*arguments(2, differs))


class Constructed:
    def __init__(self, differs):
        nccl.ncclAllReduce(*arguments(3, differs))


def größe(differs):
    return [nccl.ncclAllReduce(*arguments(rank, differs)) for rank in [4]]


copies = [ctypes.CDLL(path) for path in sys.argv[1:]]
for nccl in copies:
    parents = (ctypes.c_void_p * RANKS)()
    handles = (ctypes.c_void_p * RANKS)()
    assert nccl.ncclCommInitAll(parents, RANKS, None) == 0
    nccl.ncclGroupStart()
    for rank in range(RANKS):
        child = ctypes.byref(handles, rank * ctypes.sizeof(ctypes.c_void_p))
        assert nccl.ncclCommSplit(ctypes.c_void_p(parents[rank]), 0, rank, child, None) == 0
    assert nccl.ncclGroupEnd() == 0
    # Enough rounds for the interpreter to specialise the code.
    for differs in [False] * 70 + [nccl is copies[-1]]:
        nccl.ncclGroupStart()
        nccl.ncclAllReduce(*arguments(0, differs))
        list(generator(differs))
        next(coroutine(differs).__await__(), None)
        Constructed(differs)
        größe(differs)
        assert nccl.ncclGroupEnd() == 0

print(json.dumps(places), flush=True)
os._exit(0)  # the last calls never finish
