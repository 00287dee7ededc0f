"""trains_exactly.py FOLDER: trains with forked loader workers, and leaves a digest of each rank's parameters there.

PROFILER=1 runs it under torch.profiler, and PY_SPY names a py-spy that is to sample it.
"""

import contextlib
import hashlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import ranks
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP


@contextlib.contextmanager
def profiled():
    with torch.profiler.profile(with_stack=True) as profile:
        yield
    assert any(event.name == "gloo:all_reduce" for event in profile.events())


@contextlib.contextmanager
def spied_on():
    samples = folder / f"samples-{rank}"
    flags = ["--native", "--idle", "--format=raw", f"--output={samples}", f"--pid={os.getpid()}"]
    spy = subprocess.Popen([os.environ["PY_SPY"], "record", *flags], stdout=subprocess.PIPE, text=True)
    assert "Sampling" in spy.stdout.readline()
    yield
    spy.send_signal(signal.SIGINT)
    spy.communicate()
    assert "train (trains_exactly.py" in samples.read_text()


def train():
    model = DDP(torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.BatchNorm1d(32), torch.nn.Linear(32, 1)))
    optimizer = torch.optim.Adam(model.parameters())
    for batch in torch.utils.data.DataLoader(torch.randn(160, 8), batch_size=8, num_workers=1):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    try:  # raised in C++, below a hook
        dist.group.WORLD.allreduce([torch.ones(1), torch.ones(2)])
    except (RuntimeError, ValueError) as error:
        return f"{[parameter.tolist() for parameter in model.parameters()]} {str(error).splitlines()[0]}"
    raise AssertionError("Gloo took tensors of two sizes")


folder = Path(sys.argv[1])
rank, _ = ranks.start()
with contextlib.ExitStack() as companions:
    for variable, companion in [("PY_SPY", spied_on), ("PROFILER", profiled)]:
        if variable in os.environ:
            companions.enter_context(companion())
    result = train()
(folder / f"digest-{rank}").write_text(hashlib.sha256(result.encode()).hexdigest())
dist.barrier()
dist.destroy_process_group()
