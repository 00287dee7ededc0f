"""order_faults.py SCENARIO: groups that the last rank forms or uses out of turn."""

import os
import sys
import time

import torch
import torch.distributed as dist
from ranks import start


def reduce_in(group, device=None):
    value = torch.ones(1, device=device)
    dist.all_reduce(value, group=group)
    value.item()


def crosses_backends():
    on_host = dist.new_group(backend="gloo")
    for step in range(2):
        calls = [(None, None), (on_host, "cpu")]
        for call in reversed(calls) if odd and step == 1 else calls:
            reduce_in(*call)


def passes_by_luck():
    groups = [dist.new_group(), dist.new_group()]
    for group in groups:
        reduce_in(group)
    values = [torch.ones(1), torch.ones(1)]
    order = [1, 0] if odd else [0, 1]
    for work in [dist.all_reduce(values[index], group=groups[index], async_op=True) for index in order]:
        work.wait()


def leaves_out_a_group():
    reduce_in(None)
    if not odd:
        reduce_in(dist.new_group())


def leaves_out_a_group_and_gets_through_the_next(skipped=(0, 1)):
    """Gloo lets it through when the ports happen to be in the right order, and always when it connects lazily."""
    if odd:
        os.environ["TORCH_GLOO_LAZY_INIT"] = "1"
    else:
        dist.new_group(skipped, backend="gloo")
    return dist.new_group([0, 1, 2], backend="gloo")


def leaves_out_a_group_without_rank_0():
    leaves_out_a_group_and_gets_through_the_next([1])


def leaves_out_a_group_and_uses_the_next():
    reduce_in(leaves_out_a_group_and_gets_through_the_next(), "cpu")


def leaves_out_a_group_and_all_use_the_next():
    os.environ["TORCH_GLOO_LAZY_INIT"] = "1"
    leaves_out_a_group_and_uses_the_next()


def most_leave_out_a_group_and_use_a_later_one():
    """The later names are in dispute too, and there the rank that did right is in the minority."""
    os.environ["TORCH_GLOO_LAZY_INIT"] = "1"
    if odd:
        dist.new_group([rank], backend="gloo")
    groups = [dist.new_group(ranks, backend="gloo") for ranks in ([0, 1, 2], [0, 1], [0, 1, 2], [0, 1])]
    reduce_in(groups[2], "cpu")


def makes_a_group_alone():
    reduce_in(None)
    if odd:
        reduce_in(dist.new_group())


def never_makes_the_first_call(late_rank=2):
    options = dist.ProcessGroupNCCL.Options()
    if hasattr(options, "lazy_init"):  # before that option, every group was lazy
        options.lazy_init = True
    group = dist.new_group(pg_options=options)
    time.sleep(600 * (rank == late_rank))
    reduce_in(group)


def first_rank_never_makes_the_first_call():
    never_makes_the_first_call(0)


rank, world = start()
odd = rank == world - 1
globals()[sys.argv[1]]()
dist.barrier()
dist.destroy_process_group()
