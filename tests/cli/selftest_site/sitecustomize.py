"""Makes the ranks of `whyhang selftest` behave as MISCHIEF says. They are forked after PyTorch is imported."""

import ctypes
import os
import sys
import time

MISCHIEF = os.environ["MISCHIEF"]
IS_RECORDED = "libwhyhang" in os.environ.get("LD_PRELOAD", "")


def fail_loudly(_):
    raise RuntimeError("no room\x1b[2J\n::error::forged")


def meddle():
    torch = sys.modules["torch"]
    seed, init = torch.manual_seed, torch.distributed.init_process_group

    def slow_init(*arguments, **options):
        init(*arguments, **options)
        time.sleep(3.5 * (options["rank"] == 0))

    if MISCHIEF == "harm":
        torch.manual_seed = lambda _: seed(int(IS_RECORDED))
    if MISCHIEF == "chance":
        torch.manual_seed = lambda _: seed(os.getpid())
    if MISCHIEF == "error":
        torch.manual_seed = fail_loudly
    if MISCHIEF == "silence":
        torch.manual_seed = lambda _: time.sleep(600)
    if MISCHIEF == "slow start":
        torch.distributed.init_process_group = slow_init
    if MISCHIEF == "disguise":
        torch.cuda.get_device_name = lambda _: "Disguised emulator"


if sys.argv[0].endswith("fork_server.py"):
    os.register_at_fork(after_in_child=meddle)
    if MISCHIEF == "early driver":
        assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
