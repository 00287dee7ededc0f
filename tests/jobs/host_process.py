"""host_process.py SCENARIO: things that a job does to its own process, on one rank."""

import contextlib
import ctypes
import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP


def trains():
    model = DDP(torch.nn.Linear(2, 2))
    for _ in range(3):
        model(torch.ones(2)).sum().backward()


def forks():
    for _ in range(3):
        if os.fork() == 0:
            torch.nn.Linear(2, 2)(torch.ones(2))
            os._exit(7)
        os.wait()
        trains()
    time.sleep(0.3)
    os.kill(os.getpid(), signal.SIGKILL)


def changes_its_environment():
    """setenv frees the old list of variables, so a thread that searches it meanwhile may read anything."""
    trains()
    environ = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "environ")
    variables, environ.value = environ.value, 8
    time.sleep(2)
    environ.value = variables


def is_interrupted_in_the_adapter():
    class Preempted(Exception):
        pass

    def handler(*_):
        raise Preempted

    def interrupt_the_adapter(frame, event, _):
        if event == "call" and frame.f_code.co_name == "find_outputs":
            signal.raise_signal(signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, handler)
    model = DDP(torch.nn.Linear(2, 2))
    sys.setprofile(interrupt_the_adapter)
    try:
        model(torch.ones(2))
    except Preempted:
        print("the job got its exception")


def intercepts_torch_functions():
    class Printing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            print(torch.overrides.resolve_name(function))
            return function(*arguments, **(keywords or {}))

    model = DDP(torch.nn.Linear(2, 2))
    for step in range(5):
        with Printing() if step in (0, 3) else contextlib.nullcontext():
            output = model(torch.ones(2))
        output.sum().backward()


def returns_a_view_that_is_no_longer_valid():
    class Halves(torch.nn.Linear):
        def forward(self, step):
            self.whole = super().forward(torch.ones(2)) * 2
            first, _ = self.whole.split(1)
            if step == 3:
                self.whole.add_(1)
            return first

    model = DDP(Halves(2, 2))
    for step in range(5):
        model(step)
        model.module.whole.sum().backward()


def compiles():
    from torch._dynamo.utils import counters

    model = torch.compile(DDP(torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))), backend="aot_eager")
    for _ in range(3):
        model(torch.ones(2)).sum().backward()
    print(dict(counters["frames"]), sum(counters["graph_break"].values()))


dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
globals()[sys.argv[1]]()
# Gloo's workers may still hold the last call, and a C++ thread that takes the GIL while Python finalizes can abort.
time.sleep(0.2)
print("done")
